#include "launcher/fs/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"
#include "launcher/fs/change_list.h"

#define DEFAULT_BYTES_MAX (UINT64_C(8) << 30)

enum {
    BYTES_PER_INODE = 4096,
    INODES_MIN = 1024,
    DEPTH_MAX = 64,
};

struct scratch_name scratch_name(size_t index)
{
    struct scratch_name name;

    snprintf(name.text, sizeof(name.text), "%zu", index);
    return name;
}

uint64_t scratch_default_bytes(void)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return MIN(memory / 2, DEFAULT_BYTES_MAX);
}

/* An empty file takes none of the bytes, but does take the kernel's memory. */
uint64_t scratch_inodes(uint64_t bytes)
{
    return MAX(bytes / BYTES_PER_INODE, INODES_MIN);
}

void scratch_describe(int scratch, struct buffer *json)
{
    struct statvfs status;

    if (fstatvfs(scratch, &status) < 0)
        return;
    json_add_number(json, "scratch_bytes", (uint64_t)status.f_blocks * status.f_frsize);
    json_add_number(json, "scratch_inodes", status.f_files);
}

/* A program that is refused space often removes its last, partial file. */
static bool is_spent(uint64_t left, uint64_t total)
{
    return left <= total / 100;
}

bool scratch_is_full(const struct statvfs *status)
{
    return is_spent(status->f_bavail, status->f_blocks) ||
           is_spent(status->f_ffree, status->f_files);
}

void scratch_report(int scratch, const struct launch *launch, struct buffer *json)
{
    struct statvfs status;
    bool full;

    if (fstatvfs(scratch, &status) < 0)
        return;
    full = scratch_is_full(&status);
    json_add_number(json, "scratch_used_bytes",
                    (uint64_t)(status.f_blocks - status.f_bfree) * status.f_frsize);
    json_add_bool(json, "scratch_full", full);
    if (full)
        notice_printf(launch,
                      "the command filled its scratch space (%.4g MiB, %" PRIu64
                      " files); raise limits.disk, or --disk",
                      (double)status.f_blocks * (double)status.f_frsize / (1 << 20),
                      (uint64_t)status.f_files);
}

/* The workload may have taken away its own right to list a folder. It can no longer swap it. */
static DIR *open_folder(int parent, const char *name)
{
    AUTO_CLOSE int fd = -1;
    DIR *folder;

    if (fchmodat(parent, name, 0700, 0) < 0)
        return NULL;
    fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    folder = fd < 0 ? NULL : fdopendir(fd);
    if (folder)
        fd_steal(&fd);
    return folder;
}

static void list_folder(struct change_list *changes, int parent, const char *name, const char *path,
                        unsigned depth);

/* In an upper layer, a character device stands for a removal. */
static void list_entry(struct change_list *changes, DIR *folder, const struct dirent *entry,
                       const char *path, unsigned depth)
{
    struct stat original;
    bool existed = lstat(path, &original) == 0;

    if (entry->d_type == DT_CHR)
        change_list_add(changes, path, "deleted");
    else if (!existed)
        change_list_add(changes, path, "added");
    else if (entry->d_type != DT_DIR || !S_ISDIR(original.st_mode))
        change_list_add(changes, path, "modified");
    if (entry->d_type == DT_DIR)
        list_folder(changes, dirfd(folder), entry->d_name, path, depth + 1);
}

static void list_folder(struct change_list *changes, int parent, const char *name, const char *path,
                        unsigned depth)
{
    AUTO_FOLDER DIR *folder =
        depth < DEPTH_MAX && !change_list_is_full(changes) ? open_folder(parent, name) : NULL;
    const struct dirent *entry;
    char child[PATH_MAX];
    struct stat original;

    changes->truncated |= !folder;
    /* An opaque folder was removed and made again, and what it held has no marks of its own. */
    if (folder && fgetxattr(dirfd(folder), "user.overlay.opaque", NULL, 0) > 0 &&
        lstat(path, &original) == 0 && S_ISDIR(original.st_mode))
        change_list_add(changes, path, "replaced");
    while (folder && (entry = path_next_entry(folder))) {
        if (change_list_is_full(changes) || !path_join(path, entry->d_name, child)) {
            changes->truncated = true;
            return;
        }
        list_entry(changes, folder, entry, child, depth);
    }
    changes->truncated |= errno != 0;
}

void scratch_list_changes(int scratch, const struct plan *plan, const struct launch *launch,
                          struct buffer *json)
{
    struct change_list changes = change_list_open(json);

    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_OVERLAY)
            list_folder(&changes, scratch, scratch_name(i).text, plan->mounts[i].path, 0);
    change_list_close(&changes);
    if (changes.count > 0 || changes.truncated)
        notice_printf(launch, "the overlay was thrown away; changed paths: %zu%s", changes.count,
                      changes.truncated ? " or more" : "");
}
