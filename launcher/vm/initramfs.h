/* The guest's initramfs: this program, its libraries, and the modules that reach the view. */
#pragma once

#include "launcher/vm/vm.h"

/* Sets VM_FD_INITRAMFS, from the cache in the state folder or by making it anew. */
bool initramfs_open(struct vm *vm, bool may_cache, struct error *error);
