/*
 * The filter is a stack of programs. The kernel runs them all, and a refusal beats an allowance.
 * One program will not do, since libseccomp has no rule for "allow, unless an argument is this".
 */
#pragma once

#include <linux/filter.h>
#include <seccomp.h>
#include <stdbool.h>

enum filter_layer {
    FILTER_CALLS,     /* the allowlist, by number alone */
    FILTER_ARGUMENTS, /* takes back some uses of calls that the allowlist has */
    FILTER_LAYERS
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

extern const struct call_group filter_call_groups[];

/* By `nested`, then by layer. Made at build time; a cross build leaves them all empty. */
extern const struct sock_fprog filter_programs[2][FILTER_LAYERS];

/*
 * These return 0 or a negative errno, as libseccomp does. The caller releases `*filter` either way.
 * filter_begin gives one with no rules, for each ABI that this machine's programs may use.
 */
int filter_begin(scmp_filter_ctx *filter, uint32_t default_action);
int filter_build(scmp_filter_ctx *filter, enum filter_layer layer, bool nested);
