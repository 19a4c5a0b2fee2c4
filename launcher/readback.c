#include "launcher/readback.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/mountinfo.h"
#include "base/proc.h"
#include "launcher/apparmor.h"
#include "launcher/fs/steps.h"

enum {
    TEXT_MAX = 16 << 20
};

static const char *const capability_sets[] = {"CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"};

static void own_path(size_t index, char path[static 32])
{
    static const char *const files[READBACK_NAMESPACES] = {"status", "mountinfo", "limits"};

    if (index < READBACK_NAMESPACES)
        snprintf(path, 32, "/proc/self/%s", files[index]);
    else
        snprintf(path, 32, "/proc/self/ns/%s", namespace_kinds[index - READBACK_NAMESPACES].name);
}

bool readback_open(int fds[READBACK_FDS], struct error *error)
{
    char path[32];

    for (size_t i = 0; i < READBACK_FDS; i++) {
        own_path(i, path);
        fds[i] = open(path, O_RDONLY | O_CLOEXEC);
        if (fds[i] < 0)
            return error_errno(error, "cannot open %s", path);
    }
    return true;
}

void readback_open_in_place(pid_t pid, int fds[READBACK_FDS])
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    fds[READBACK_STATUS] = open(path, O_RDONLY | O_CLOEXEC);
    snprintf(path, sizeof(path), "/proc/%d/limits", pid);
    fds[READBACK_LIMITS] = open(path, O_RDONLY | O_CLOEXEC);
}

void readback_writable_mounts(struct cursor mountinfo, const char *kept, struct buffer *json)
{
    char copies[NAME_MAX + 32];
    struct mountinfo mount;
    struct cursor line;

    snprintf(copies, sizeof(copies), "/changes/%s/tree/", kept ?: "");
    json_open_array(json, "writable");
    while (cursor_take_field(&mountinfo, '\n', &line)) {
        AUTO_BUFFER struct buffer path = buffer_make(TEXT_MAX);

        if (!mountinfo_parse(line, &mount) || !cursor_skip_prefix(&mount.options, "rw") ||
            memmem(mount.root.data, mount.root.length, copies, strlen(copies)) ||
            memmem(line.data, line.length, "upperdir=/proc/upper-",
                   strlen("upperdir=/proc/upper-")))
            continue;
        mountinfo_unescape(mount.point, &path);
        json_add_text(json, NULL, buffer_view(&path));
        json->failed |= path.failed;
    }
    json_close_array(json);
}

void readback_devices(struct cursor mountinfo, struct buffer *json)
{
    struct mountinfo mount;
    struct cursor line;

    json_open_array(json, "devices");
    while (cursor_take_field(&mountinfo, '\n', &line)) {
        AUTO_BUFFER struct buffer path = buffer_make(TEXT_MAX);

        if (!mountinfo_parse(line, &mount) ||
            memmem(mount.options.data, mount.options.length, "nodev", strlen("nodev")))
            continue;
        mountinfo_unescape(mount.point, &path);
        if (!system_gives_device(buffer_string(&path)))
            json_add_text(json, NULL, buffer_view(&path));
        json->failed |= path.failed;
    }
    json_close_array(json);
}

/* Those that differ from this process's. */
static void describe_namespaces(const int fds[READBACK_FDS], struct buffer *json)
{
    struct stat ours, theirs;
    char path[32];

    json_open_array(json, "namespaces");
    for (size_t i = READBACK_NAMESPACES; i < READBACK_FDS; i++) {
        own_path(i, path);
        if (stat(path, &ours) == 0 && fstat(fds[i], &theirs) == 0 && ours.st_ino != theirs.st_ino)
            json_add_string(json, NULL, namespace_kinds[i - READBACK_NAMESPACES].name);
    }
    json_close_array(json);
}

/* The number of each capability that is in any set. */
static void describe_capabilities(struct cursor status, struct buffer *json)
{
    uint64_t held = 0, set;

    for (size_t i = 0; i < ARRAY_SIZE(capability_sets); i++) {
        if (!proc_status_field(status, capability_sets[i], 16, &set))
            return;
        held |= set;
    }
    json_open_array(json, "capabilities");
    for (unsigned number = 0; number < 64; number++)
        if (held >> number & 1)
            json_add_number(json, NULL, number);
    json_close_array(json);
}

struct cursor readback_read(const int fds[READBACK_FDS], size_t which, struct buffer *text)
{
    buffer_free(text);
    *text = buffer_make(TEXT_MAX);
    return lseek(fds[which], 0, SEEK_SET) == 0 && fd_read_all(fds[which], text)
               ? buffer_view(text)
               : cursor_make(NULL, 0);
}

void readback_open_object(struct buffer *json, const char *name, bool has_guest)
{
    json_open_object(json, name);
    if (has_guest)
        json_add_string(json, "applies_to", "monitor");
}

/* The kernel shows that there is a filter, but not what is in it. */
void readback_describe(const int fds[READBACK_FDS], struct cursor status,
                       const struct process_policy *policy, struct buffer *json)
{
    uint64_t value;

    readback_open_object(json, "process", policy->has_guest);
    if (fds[READBACK_NAMESPACES] >= 0)
        describe_namespaces(fds, json);
    describe_capabilities(status, json);
    if (proc_status_field(status, "NoNewPrivs", 10, &value))
        json_add_bool(json, "no_new_privs", value);
    apparmor_describe(policy->apparmor, json);
    json_close_object(json);

    readback_open_object(json, "syscalls", policy->has_guest);
    if (proc_status_field(status, "Seccomp", 10, &value))
        json_add_string(json, "seccomp", value == SECCOMP_MODE_FILTER ? "filter" : "none");
    if (proc_status_field(status, "Seccomp_filters", 10, &value))
        json_add_number(json, "filters", value);
    json_add_bool(json, "nested", policy->nested && !policy->has_guest);
    json_add_strings(json, "denied",
                     policy->has_guest ? &(struct strings){0} : &policy->deny_syscalls);
    json_close_object(json);
}
