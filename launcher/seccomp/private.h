/*
 * The filter is a stack of programs. The kernel runs them all, and a refusal beats an allowance.
 * One program will not do, since libseccomp has no rule for "allow, unless an argument is this".
 */
#pragma once

#include <endian.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stddef.h>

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

/* The second ABI that a workload may use on this machine, or 0. */
uint32_t seccomp_other_arch(void);

/* For filters that are written by hand. */
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define LOAD_ARGUMENT(index)                                                                       \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS,                                                             \
             offsetof(struct seccomp_data, args[index]) + (BYTE_ORDER == BIG_ENDIAN ? 4 : 0))
/* Skips `then` steps if the value is equal, and else `otherwise` steps. */
#define IF(value, then, otherwise)                                                                 \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(value), then, otherwise)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
