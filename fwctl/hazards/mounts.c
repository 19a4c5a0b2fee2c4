/* A mount namespace, as /proc/PID/mountinfo lists it; see proc(5). */
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "base/mountinfo.h"
#include "fwctl/hazards/private.h"

static char *unescape(struct cursor escaped)
{
    AUTO_BUFFER struct buffer path = buffer_make(HAZARD_TEXT_MAX);

    mountinfo_unescape(escaped, &path);
    return path.failed ? NULL : strdup(buffer_string(&path));
}

static bool parse_line(struct cursor line, struct mount_entry *entry, struct error *error)
{
    struct cursor first = {0}, major_text;
    struct mountinfo mount;
    uint64_t high, low;

    if (!mountinfo_parse(line, &mount) || !cursor_to_number(mount.id, 10, UINT64_MAX, &entry->id) ||
        !cursor_take_until(&mount.device, ':', &major_text) ||
        !cursor_to_number(major_text, 10, UINT_MAX, &high) ||
        !cursor_to_number(mount.device, 10, UINT_MAX, &low))
        return error_set(error, "the list of mounts is malformed");
    entry->device = makedev(high, low);
    cursor_take_field(&mount.type_options, ',', &first);
    entry->is_writable = cursor_skip_prefix(&mount.options, "rw") && !cursor_equals(first, "ro");
    entry->root = unescape(mount.root);
    entry->point = unescape(mount.point);
    return (entry->root && entry->point) || error_no_memory(error);
}

bool mount_table_parse(struct mount_table *table, struct cursor mountinfo, struct error *error)
{
    struct cursor line;

    while (cursor_take_field(&mountinfo, '\n', &line)) {
        struct mount_entry *entry = ARRAY_PUSH(table->entries, table->count);

        if (!entry)
            return error_no_memory(error);
        if (!parse_line(line, entry, error))
            return false;
    }
    return true;
}

/* In a chroot, the mount that holds the root folder is not listed. */
static bool add_unlisted_root(struct mount_table *table, pid_t pid, struct error *error)
{
    struct proc_path root = hazards_proc_path(pid, "root");
    struct mount_entry *entry;
    struct statvfs file_system;
    struct statx status;

    /* A root that is closed to us is reported as a hazard of its own. */
    if (statx(AT_FDCWD, root.text, 0, STATX_MNT_ID, &status) < 0)
        return errno == EACCES || error_errno(error, "cannot examine %s", root.text);
    if (mount_table_find(table, status.stx_mnt_id))
        return true;
    if (statvfs(root.text, &file_system) < 0)
        return error_errno(error, "cannot examine %s", root.text);
    entry = ARRAY_PUSH(table->entries, table->count);
    if (entry)
        *entry = (struct mount_entry){.id = status.stx_mnt_id,
                                      .device = makedev(status.stx_dev_major, status.stx_dev_minor),
                                      .root = strdup("/"),
                                      .point = strdup("/"),
                                      .is_writable = !(file_system.f_flag & ST_RDONLY)};
    return (entry && entry->root && entry->point) || error_no_memory(error);
}

bool mount_table_load(struct mount_table *table, pid_t pid, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(HAZARD_TEXT_MAX);

    return file_read(AT_FDCWD, hazards_proc_path(pid, "mountinfo").text, &text, error) &&
           mount_table_parse(table, buffer_view(&text), error) &&
           add_unlisted_root(table, pid, error);
}

const struct mount_entry *mount_table_find(const struct mount_table *table, uint64_t id)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].id == id)
            return &table->entries[i];
    return NULL;
}

void mount_table_free(struct mount_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        free(table->entries[i].root);
        free(table->entries[i].point);
    }
    free(table->entries);
    *table = (struct mount_table){0};
}
