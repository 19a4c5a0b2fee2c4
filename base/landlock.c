#include "base/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

/* Newer than the headers of Debian 12. */
enum {
    ACCESS_REFER = 1 << 13,
    ACCESS_TRUNCATE = 1 << 14,
    ACCESS_IOCTL_DEV = 1 << 15,
    ACCESS_RESOLVE_UNIX = 1 << 16,
    SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0,
    SCOPE_SIGNAL = 1 << 1,
};

struct ruleset_attributes {
    uint64_t handled_access_fs;
    uint64_t handled_access_net;
    uint64_t scoped;
};

enum {
    ACCESS_ABI_1 = ACCESS_REFER - 1,
    ACCESS_TO_READ = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR,
    ACCESS_TO_A_FILE = LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
                       LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE | ACCESS_IOCTL_DEV |
                       ACCESS_RESOLVE_UNIX,
};

int landlock_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    return abi < 0 ? 0 : (int)abi;
}

static bool create(struct landlock *ruleset, const struct ruleset_attributes *attributes,
                   struct error *error)
{
    ruleset->handled = attributes->handled_access_fs;
    ruleset->fd = (int)syscall(SYS_landlock_create_ruleset, attributes, sizeof(*attributes), 0);
    return ruleset->fd >= 0 || error_errno(error, "cannot make a Landlock ruleset");
}

bool landlock_begin(struct landlock *ruleset, bool scoped, struct error *error)
{
    int abi = landlock_abi();
    struct ruleset_attributes attributes = {
        .handled_access_fs = ACCESS_ABI_1 | (abi >= 2 ? ACCESS_REFER : 0) |
                             (abi >= 3 ? ACCESS_TRUNCATE : 0) | (abi >= 5 ? ACCESS_IOCTL_DEV : 0),
        .scoped = scoped && abi >= 6 ? SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL : 0,
    };

    return create(ruleset, &attributes, error);
}

/* landlock(7): a layer denies moves between folders unless it both handles and grants them. */
bool landlock_begin_only(struct landlock *ruleset, enum landlock_grant right, struct error *error)
{
    uint64_t refer = landlock_abi() >= 2 ? ACCESS_REFER : 0;
    struct ruleset_attributes attributes = {
        .handled_access_fs =
            refer | (right == LANDLOCK_EXECUTE ? LANDLOCK_ACCESS_FS_EXECUTE : ACCESS_RESOLVE_UNIX)};

    return create(ruleset, &attributes, error) &&
           (!refer || landlock_grant_path(ruleset, "/", LANDLOCK_WRITE, error));
}

bool landlock_grant(struct landlock *ruleset, int fd, unsigned grants, struct error *error)
{
    struct landlock_path_beneath_attr rule = {.parent_fd = fd};
    struct stat status;

    if (grants & LANDLOCK_READ)
        rule.allowed_access |= ACCESS_TO_READ;
    if (grants & LANDLOCK_EXECUTE)
        rule.allowed_access |= LANDLOCK_ACCESS_FS_EXECUTE;
    if (grants & LANDLOCK_WRITE)
        rule.allowed_access |=
            ruleset->handled & ~(ACCESS_TO_READ | LANDLOCK_ACCESS_FS_EXECUTE | ACCESS_RESOLVE_UNIX);
    if (grants & LANDLOCK_CONNECT)
        rule.allowed_access |= ACCESS_RESOLVE_UNIX;
    if (fstat(fd, &status) == 0 && !S_ISDIR(status.st_mode))
        rule.allowed_access &= ACCESS_TO_A_FILE;
    return syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
           error_errno(error, "cannot add a Landlock rule");
}

bool landlock_grant_path(struct landlock *ruleset, const char *path, unsigned grants,
                         struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);

    return (fd >= 0 && landlock_grant(ruleset, fd, grants, error)) ||
           error_errno(error, "cannot add a Landlock rule for %s", path);
}

bool landlock_enforce(struct landlock *ruleset, struct error *error)
{
    AUTO_CLOSE int fd = fd_steal(&ruleset->fd);

    return syscall(SYS_landlock_restrict_self, fd, 0) == 0 ||
           error_errno(error, "cannot apply Landlock");
}
