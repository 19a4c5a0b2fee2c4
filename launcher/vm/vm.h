/*
 * A guest kernel for a sandbox's commands.
 *
 *     fwctl-init ─ fwctl-vm ─ the monitor ═ fwctl-guest ─ fwctl-init ─ fwctl-exec ─ a command
 *
 * The sandbox is an ordinary one, whose workload is fwctl-vm, the relay. That starts the monitor
 * and any virtiofsd, and passes init's orders over the link to the guest, where the same init
 * carries them out. The guest's files are the sandbox's view and its network is the sandbox's, so
 * every bound on those holds whatever runs in the guest, and whatever breaks out of it.
 */
#pragma once

#include "launcher/workload/launch.h"

/* The names under which this program runs in a guest. */
#define VM_INIT_PATH     "/fwctl-guest"
#define VM_MODPROBE_PATH "/run/fwctl-modprobe"

/* The sandbox's own address, since the guest's loopback is not the sandbox's. */
#define VM_NAME_SERVER "192.0.0.8"

#define VM_MKFS "/sbin/mkfs.ext4"

/* From the command line; NULL for the default. */
struct vm_options {
    const char *kernel;
    const char *accel;
    bool is_trial; /* no guest will boot, so nothing is cached */
};

enum {
    VM_FD_KERNEL,
    VM_FD_INITRAMFS,
    VM_FD_DISK, /* or -1 */
    VM_FD_VIEW, /* opened by init, as is the next */
    VM_FD_VIEW_NAMESPACE,
};

struct vm {
    struct launch_guest guest;   /* for the launch; it has the descriptors above */
    const struct policy *policy; /* only until the sandbox starts, since a reload frees it */
    char *monitor;
    char *virtiofsd;    /* NULL if the live paths come over 9p */
    const char *why_9p; /* and then why */
    char *kernel;
    char *modules;
    char *release;
    struct digest kernel_hash;
    bool has_kvm;
    uint64_t memory, cpus, disk;
};

/* False if the policy has no guest, and it or the options have what only a guest could apply. */
bool vm_check_unused(const struct policy *policy, struct vm_options options, struct error *error);

/*
 * Finds and checks all that a guest needs. If that fails, `faults` gets a line for each thing that
 * is missing or refused, with its remedy; or none, if memory ran out.
 */
struct vm *vm_prepare(const struct policy *policy, struct vm_options options,
                      struct strings *faults);

/* Adds the isolation to a `start` record. These three take NULL, for a sandbox with no guest. */
void vm_describe(const struct vm *vm, struct buffer *json);

/* Lets go of the descriptors, once the sandbox has its own. */
void vm_close(struct vm *vm);
void vm_free(struct vm *vm);

_Noreturn void vm_guest_main(int argc, char **argv);
int vm_modprobe_main(const char *name);
