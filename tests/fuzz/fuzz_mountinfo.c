/* /proc/PID/mountinfo, and then /proc/PID/cgroup. A workload names its own mounts. */
#include "base/mountinfo.h"
#include "fwctl/hazards/private.h"
#include "launcher/cgroup/files.h"
#include "tests/fuzz/support/fuzz.h"

/* Whatever a mount point is called, it reads back and changes no other field. */
static void check_name(struct cursor name)
{
    CLEANUP(mount_table_free) struct mount_table table = {0};
    SCRATCH(line);
    struct error error;
    uint8_t byte;

    buffer_append_string(&line, "7 1 8:1 / /");
    for (struct cursor rest = name; cursor_take_u8(&rest, &byte);)
        buffer_printf(&line, strchr(" \t\n\\", byte) ? "\\%03o" : "%c", byte);
    buffer_append_string(&line, " rw shared:1 - ext4 sda rw\n");
    assert(mount_table_parse(&table, buffer_view(&line), &error) && table.count == 1);
    assert(table.entries[0].is_writable && cursor_equals(name, table.entries[0].point + 1));
}

static bool is_under_a_mount(struct cursor mounts, const struct cgroup_folder *folder)
{
    struct mountinfo mount;
    struct cursor line;
    char point[PATH_MAX];

    while (cursor_take_field(&mounts, '\n', &line))
        if (mountinfo_parse(line, &mount) && mountinfo_path(mount.point, point) &&
            cursor_equals(mount.type, folder->is_v2 ? "cgroup2" : "cgroup") &&
            cursor_equals(cursor_make(folder->path, folder->mount_length), point))
            return true;
    return false;
}

void fuzz(struct cursor input)
{
    CLEANUP(mount_table_free) struct mount_table table = {0};
    struct cursor mounts = take_part(&input), rest = mounts, part;
    struct cgroup_folder folder;
    struct error error;
    size_t lines = 0;

    while (cursor_take_field(&rest, '\n', &part))
        lines++;
    assert(!mount_table_parse(&table, mounts, &error) || table.count == lines);
    rest = mounts;
    if (cursor_take_field(&rest, '\0', &part))
        check_name(part);
    if (!cgroup_locate(input, mounts, "pids", &folder))
        return;
    assert(is_under_a_mount(mounts, &folder));
    while (cgroup_ascend(&folder))
        continue;
    assert(strlen(folder.path) == folder.mount_length);
}
