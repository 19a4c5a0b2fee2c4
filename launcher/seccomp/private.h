/*
 * The filter is a stack of programs. The kernel runs them all, and a refusal beats an allowance.
 * One program will not do, since libseccomp has no rule for "allow, unless an argument is this".
 */
#pragma once

#include <linux/filter.h>
#include <seccomp.h>
#include <stdbool.h>

enum seccomp_layer {
    SECCOMP_LAYER_CALLS,     /* the allowlist, by number alone */
    SECCOMP_LAYER_ARGUMENTS, /* takes back some uses of calls that the allowlist has */
    SECCOMP_LAYERS
};

enum call_verdict {
    CALL_ALLOWED,
    CALL_NESTED,  /* allowed with process.nested, else refused */
    CALL_REFUSED, /* EPERM */
    CALL_ABSENT,  /* ENOSYS, like a call that is in no group */
};

struct call_group {
    enum call_verdict verdict;
    const char *names; /* separated by spaces; NULL ends the table */
};

extern const struct call_group seccomp_call_groups[];

/* By `nested`, then by layer. Made at build time; a cross build leaves them all empty. */
extern const struct sock_fprog seccomp_programs[2][SECCOMP_LAYERS];

/*
 * These return 0 or a negative errno, as libseccomp does. The caller releases `*filter` either way.
 * seccomp_begin gives one with no rules, for each ABI that this machine's programs may use.
 */
int seccomp_begin(scmp_filter_ctx *filter, uint32_t default_action);
int seccomp_build(scmp_filter_ctx *filter, enum seccomp_layer layer, bool nested);

/* owners.c: loads the layer for a user namespace that maps only the caller. */
int seccomp_answer_chown(bool nested);
