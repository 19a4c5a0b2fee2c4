#pragma once

#include <fcntl.h>
#include <linux/seccomp.h>

#include "policies/policy.h"

/*
 * Applies the system call filter to this thread and all that it starts, and sets no_new_privs. It
 * relies on no namespace. It fails if the policy denies a call that the launcher has yet to make.
 * `maps_one_user` says that the thread is in a user namespace with no ids but its own.
 */
bool seccomp_apply(const struct process_policy *policy, bool maps_one_user, struct error *error);

/*
 * For a monitor, which gives files whatever mode its guest asks for: it can make no device and set
 * no set-id bit. False with errno.
 */
bool seccomp_refuse_special_files(void);

/* From now on, each execve of this thread or its children waits for the listener that this returns.
 */
int seccomp_listen_for_exec(struct error *error);

/* Such a call, as execveat(2) takes it. The addresses are in the caller's memory. */
struct exec_call {
    int folder;
    uint64_t path, arguments;
    int flags;
    size_t pointer_size;
};

struct exec_call seccomp_read_exec(const struct seccomp_data *call);
