/* What fwctl needs of a virtual machine monitor. qemu.c is the only one. */
#pragma once

#include "launcher/vm/vm.h"

struct monitor {
    const char *program;
    const char *package;      /* Debian's */
    const char *modules;      /* that the guest needs for its devices, as words */
    const char *disk_modules; /* and for its disk */

    /*
     * Adds the arguments that boot `vm` with the devices of protocol.h. The guest's console and the
     * link are connected sockets, and so is `files`, to virtiofsd, unless it is -1. The monitor
     * inherits them and the vm's descriptors, and must exit when the guest powers off or restarts.
     */
    bool (*arguments)(const struct vm *vm, int console, int link, int files,
                      struct strings *arguments);
};

extern const struct monitor monitor;
