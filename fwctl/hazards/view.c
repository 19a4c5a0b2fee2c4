/* The workload's files, seen from outside it. What they hold is the workload's to choose. */
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/proc.h"
#include "fwctl/hazards/private.h"

enum {
    LOOKUP_TRIES = 16
};

static const char *const container_marks[] = {
    "/.dockerenv",
    "/run/.containerenv",
    "/run/systemd/container",
    "/var/run/secrets/kubernetes.io",
};

static const char *const container_variables[] = {"container", "KUBERNETES_SERVICE_HOST"};

struct proc_path hazards_proc_path(pid_t pid, const char *name)
{
    struct proc_path path;

    if (pid)
        snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, name);
    else
        snprintf(path.text, sizeof(path.text), "/proc/self/%s", name);
    return path;
}

static int open_in_root(pid_t pid, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    AUTO_CLOSE int root = open(hazards_proc_path(pid, "root").text, O_PATH | O_CLOEXEC);
    int fd = -1;

    /* openat2(2): a ".." fails with EAGAIN if anything on the host is renamed meanwhile. */
    for (int i = 0; root >= 0 && fd < 0 && i < LOOKUP_TRIES && (i == 0 || errno == EAGAIN); i++)
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    return fd;
}

int hazards_locate(pid_t pid, const char *path, struct stat *status)
{
    AUTO_CLOSE int fd = pid ? open_in_root(pid, path) : open(path, O_PATH | O_CLOEXEC);

    return fd >= 0 && fstat(fd, status) == 0 ? fd_steal(&fd) : -1;
}

struct error hazards_cause(int problem)
{
    struct error cause;

    error_set(&cause, "%s", strerror(problem));
    cause.code = problem;
    return cause;
}

bool hazards_read(pid_t pid, const char *path, struct buffer *content, struct error *cause)
{
    struct stat status;
    AUTO_CLOSE int fd = hazards_locate(pid, path, &status);

    return path_read_located(fd, content, cause);
}

bool hazards_in_container(pid_t pid)
{
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(container_marks); i++) {
        AUTO_CLOSE int mark = hazards_locate(pid, container_marks[i], &status);

        /* One that is masked with /dev/null does not count. */
        if (mark >= 0 ? !S_ISCHR(status.st_mode) : !path_is_absent(errno) && errno != EACCES)
            return true;
    }
    for (size_t i = 0; !pid && i < ARRAY_SIZE(container_variables); i++)
        if (getenv(container_variables[i]))
            return true;
    return false;
}

uint64_t hazards_bounding_set(pid_t pid)
{
    AUTO_BUFFER struct buffer status = buffer_make(HAZARD_TEXT_MAX);
    struct error ignored;
    uint64_t set;

    return file_read(AT_FDCWD, hazards_proc_path(pid, "status").text, &status, &ignored) &&
                   proc_status_field(buffer_view(&status), "CapBnd", 16, &set)
               ? set
               : UINT64_MAX;
}

bool hazards_add(struct strings *lines, const char *format, ...)
{
    AUTO_BUFFER struct buffer raw = buffer_make(HAZARD_TEXT_MAX);
    AUTO_BUFFER struct buffer line = buffer_make(HAZARD_TEXT_MAX);
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&raw, format, arguments);
    va_end(arguments);
    buffer_append_printable(&line, buffer_view(&raw));
    return !raw.failed && !line.failed && strings_add_text(lines, buffer_view(&line));
}

bool hazards_add_unknown(struct strings *lines, const char *what, const char *path,
                         const struct error *cause)
{
    return path_is_absent(cause->code) ||
           hazards_add(lines, "cannot search %s for %s: %s; check it by hand", path, what,
                       cause->message);
}
