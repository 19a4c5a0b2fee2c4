/* The parts of fwctl-guest, the guest's first process. They run as the guest's root. */
#pragma once

#include "launcher/vm/protocol.h"

struct guest {
    struct link link;
    struct vm_setup setup;
    struct strings lists[VM_LISTS];
    int proc;    /* the kernel's own, which the commands do not see */
    int orders;  /* for the commands' init; -1 until it runs */
    int init;    /* its pidfd */
    int scratch; /* the disk, or the memory that holds the temporary folders */
    uint16_t ports[MESSAGE_DATA_MAX / sizeof(uint16_t)];
    size_t port_count;
};

/* guest_files.c: builds the commands' tree from the view, and makes it the root. */
bool guest_mount_files(struct guest *guest, struct error *error);

/* mount(2), with a folder made for it if need be. */
bool guest_mount(const char *type, const char *source, const char *path, unsigned long flags,
                 const char *options, struct error *error);

struct guest_path {
    char text[PATH_MAX + 16];
};

struct guest_path guest_path(const char *folder, const char *path);

bool guest_is_full(const struct guest *guest);

/* guest_root.c: for --root. From then on the kernel can ask for any of its modules. */
bool guest_equip_root(const struct guest *guest, const char *root, struct error *error);

/* guest_network.c */
bool guest_raise_network(const struct guest *guest, struct error *error);

/* Carries these ports of the guest's loopback to the sandbox's, and no others. */
void guest_forward_ports(struct guest *guest, struct cursor ports);
