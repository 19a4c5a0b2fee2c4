/* Finding a guest's kernel and its modules on the host. */
#pragma once

#include "launcher/vm/vm.h"

#define KERNEL_REMEDY                                                                              \
    "run `sudo apt install linux-image-generic`, and give --kernel /boot/vmlinuz-VERSION"

/*
 * Sets the vm's `kernel`, `release`, `modules`, `kernel_hash` and VM_FD_KERNEL, which is a copy, so
 * that the hash is of what boots. A NULL `path` is for the running kernel.
 */
bool kernel_open(struct vm *vm, const char *path, struct error *error);

/* The release that the header of a bzImage names, as `uname -r` would. PARSE_MORE if it is cut. */
enum parse kernel_parse(struct cursor image, struct cursor *release);
