/*
 * A sandbox maps one user and one group, and chown to any other fails with EINVAL, which no program
 * expects. This layer answers those calls first, as the caller's rights outside would lead it to
 * expect: root succeeds, though nothing changes, and anybody else gets EPERM. It bounds nothing.
 *
 * It is written by hand, since libseccomp cannot compare one argument with two values.
 */
#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/macros.h"
#include "launcher/seccomp/private.h"

/* chown(2)'s "leave it", and what a group with no mapping is shown as: user_namespaces(7). */
#define UNCHANGED    UINT32_MAX
#define OVERFLOW_GID 65534

/* Ten steps, for a call whose owner and group start at this argument. */
#define ANSWER(index)                                                                              \
    LOAD_ARGUMENT(index), IF(UNCHANGED, 1, 0), IF(uid, 0, 4), LOAD_ARGUMENT((index) + 1),          \
        IF(UNCHANGED, 4, 0), IF(gid, 3, 0), IF(OVERFLOW_GID, 1, 0), RETURN(foreign),               \
        RETURN(SECCOMP_RET_ERRNO), RETURN(SECCOMP_RET_ALLOW)

int seccomp_answer_chown(bool nested)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    /* With `nested`, any workload can be root of a namespace, where its ids are others. */
    uint32_t foreign = SECCOMP_RET_ERRNO | (uid == 0 || nested ? 0 : EPERM);
    struct sock_filter steps[] = {
        LOAD(arch),
        IF(seccomp_arch_native(), 0, 5),
        LOAD(nr),
        IF(SCMP_SYS(chown), 4, 0),
        IF(SCMP_SYS(lchown), 3, 0),
        IF(SCMP_SYS(fchown), 2, 0),
        IF(SCMP_SYS(fchownat), 11, 0),
        RETURN(SECCOMP_RET_ALLOW),
        ANSWER(1),
        ANSWER(2),
    };
    struct sock_fprog program = {ARRAY_SIZE(steps), steps};

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 ? 0 : -errno;
}
