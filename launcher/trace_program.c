#include "launcher/trace_program.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/workload/command.h"

enum {
    EXECVE_CHECK = 0x10000, /* AT_EXECVE_CHECK, of Linux 6.14: the call runs nothing */
};

/* Here, "self" would be init. */
static const struct {
    const char *prefix, *in_proc;
} own_folders[] = {{"/proc/self/", ""}, {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"}};

/* An O_PATH descriptor, or -1. The process may have a root of its own. */
static int locate(const struct program_name *name)
{
    struct open_how how = {O_PATH | O_CLOEXEC |
                               (name->flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0),
                           .resolve = name->path[0] == '/' ? RESOLVE_IN_ROOT : 0};
    AUTO_CLOSE int start = -1;
    char path[PATH_MAX + 32];

    for (size_t i = 0; i < ARRAY_SIZE(own_folders); i++) {
        struct cursor rest = cursor_from_string(name->path);

        if (cursor_skip_prefix(&rest, own_folders[i].prefix)) {
            snprintf(path, sizeof(path), "/proc/%d/%s%.*s", name->pid, own_folders[i].in_proc,
                     CURSOR_PRINT(rest));
            return open(path, (int)how.flags);
        }
    }
    if (how.resolve || name->folder == AT_FDCWD)
        snprintf(path, sizeof(path), "/proc/%d/%s", name->pid, how.resolve ? "root" : "cwd");
    else
        snprintf(path, sizeof(path), "/proc/%d/fd/%d", name->pid, name->folder);
    start = open(path, O_PATH | O_CLOEXEC);
    if (start < 0 || (!name->path[0] && name->flags & AT_EMPTY_PATH))
        return fd_steal(&start);
    return (int)syscall(SYS_openat2, start, name->path, &how, sizeof(how));
}

/* Any other failure to find a file may be ours alone. */
static bool stops_kernel(int problem)
{
    return problem == ENOENT || problem == ENOTDIR || problem == EACCES || problem == ELOOP ||
           problem == ENAMETOOLONG;
}

static bool is_missing(pid_t pid, const char *path)
{
    AUTO_CLOSE int fd = locate(&(struct program_name){pid, AT_FDCWD, path, 0});

    return fd < 0 && stops_kernel(errno);
}

static bool lacks_interpreter(pid_t pid, const char *program)
{
    int fd = open(program, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char head[SCRIPT_HEAD_MAX], path[PATH_MAX];
    ssize_t length = fd < 0 ? -1 : read(fd, head, sizeof(head));
    struct cursor interpreter, ignored;

    fd_close(&fd);
    if (length > 0 &&
        command_parse_script(cursor_make(head, (size_t)length), &interpreter, &ignored))
        return cursor_to_string(interpreter, path, sizeof(path)) && is_missing(pid, path);
    return command_find_loader(program, path) && is_missing(pid, path);
}

static bool is_forbidden(int fd)
{
    char *words[] = {(char[]){""}, NULL};

    return syscall(SYS_execveat, fd, "", words, words + 1, AT_EMPTY_PATH | EXECVE_CHECK) < 0 &&
           errno == EACCES;
}

bool trace_find_program(const struct program_name *name, bool asks_landlock, char program[PATH_MAX])
{
    AUTO_CLOSE int fd = locate(name);
    struct stat status;
    ssize_t length;
    char link[32];

    if (name->flags & EXECVE_CHECK || (fd < 0 && stops_kernel(errno)))
        return false;
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd < 0 || fstat(fd, &status) < 0 || (length = readlink(link, program, PATH_MAX - 1)) < 0) {
        snprintf(program, PATH_MAX, "%s", name->path);
        return true;
    }
    program[length] = '\0';
    return S_ISREG(status.st_mode) && (access(link, X_OK) == 0 || errno != EACCES) &&
           !lacks_interpreter(name->pid, link) && !(asks_landlock && is_forbidden(fd));
}
