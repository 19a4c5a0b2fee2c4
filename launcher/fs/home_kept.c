/*
 * What a sandbox puts into a kept home, and takes out again.
 *
 * A mount needs a mount point there. A private file needs more, since nothing can be renamed over a
 * mount: its place gets a link to PLAN_PRIVATE, which each sandbox has one of. The home's own file
 * waits beside it, as NAME.kept.
 *
 * Each such path is first written in a journal, placed/NAME in the state folder, on which every
 * sandbox that uses the home holds a shared lock. Whoever finds itself alone, at its start or its
 * end, undoes the journal. An exclusive lock on placed/ keeps two from doing any of this at once.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/tree.h"
#include "launcher/fs/steps.h"

#define ASIDE ".kept"

enum {
    TEXT_MAX = 16 << 20
};

/* A record is one of these, a path in the home, and a NUL. */
enum {
    RECORD_POINT = 'p',
    RECORD_HOST_LINK = 'h', /* as the real home has it, on the way to a grant */
    RECORD_LINK = 'l',      /* to a private file */
    RECORD_ASIDE = 'a',
};

static int lock_journals(struct error *error)
{
    AUTO_FREE char *folder = folder_in_state("placed", error);
    AUTO_CLOSE int fd = -1;

    if (!folder || !file_make_folders(folder, 0700, error))
        return -1;
    fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return fd_steal(&fd);
    error_errno(error, "cannot lock %s", folder);
    return -1;
}

static bool read_journal(const struct view *view, struct strings *records)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    struct cursor rest, record;

    if (lseek(view->home_journal, 0, SEEK_SET) < 0 || !fd_read_all(view->home_journal, &text))
        return false;
    for (rest = buffer_view(&text); cursor_take_until(&rest, '\0', &record);)
        if (record.length > 1 && !strings_add_text(records, record))
            return false;
    return true;
}

static bool record(const struct view *view, char kind, const char *name)
{
    return dprintf(view->home_journal, "%c%s%c", kind, name, '\0') > 0;
}

static void undo(int home, char kind, const char *path)
{
    AUTO_LEAVE struct tree_folder folder = tree_enter_parent(home, path, false);
    const char *name = path_name(path);
    char aside[PATH_MAX];
    struct stat status;

    snprintf(aside, sizeof(aside), "%s" ASIDE, name);
    if (kind == RECORD_ASIDE)
        renameat2(folder.fd, aside, folder.fd, name, RENAME_NOREPLACE);
    else if (fstatat(folder.fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
             (kind == RECORD_LINK ||
              (kind == RECORD_HOST_LINK ? S_ISLNK(status.st_mode)
                                        : S_ISDIR(status.st_mode) || status.st_size == 0)))
        unlinkat(folder.fd, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

static void undo_if_alone(const struct view *view, int home)
{
    CLEANUP(strings_free) struct strings records = {0};

    if (flock(view->home_journal, LOCK_EX | LOCK_NB) < 0 || !read_journal(view, &records))
        return;
    /* Each is cut off once it is undone: undone twice, a link would take the home's own file. */
    for (off_t end = lseek(view->home_journal, 0, SEEK_END); records.count > 0;) {
        const char *last = records.items[records.count - 1];

        undo(home, last[0], last + 1);
        end -= (off_t)strlen(last) + 1;
        if (ftruncate(view->home_journal, records.count > 1 ? end : 0) < 0)
            return;
        strings_remove(&records, records.count - 1);
    }
}

/* Records what does not exist of `name`, parents first. */
static bool record_missing(const struct view *view, int home, const char *name, char kind)
{
    const char *slash = strrchr(name, '/');
    char parent[PATH_MAX];

    if (tree_stat(home, name, &(struct stat){0}) || errno != ENOENT)
        return true;
    snprintf(parent, sizeof(parent), "%.*s", slash ? (int)(slash - name) : 0, name);
    return (!slash || record_missing(view, home, parent, RECORD_POINT)) && record(view, kind, name);
}

/* Whether the home's own file has a line that the private one lacks. */
static bool says_more(int home, const char *name, const struct mount *mount)
{
    AUTO_BUFFER struct buffer own = buffer_make(TEXT_MAX);
    struct cursor rest, line;

    if (!tree_read(home, name, &own))
        return true;
    for (rest = buffer_view(&own); cursor_take_field(&rest, '\n', &line);)
        if (line.length > 0 && !memmem(mount->text, mount->length, line.data, line.length))
            return true;
    return false;
}

static bool place_link(struct view *view, int home, const struct mount *mount,
                       const struct strings *records)
{
    const char *name = home_relative(view, mount->path), *last = path_name(name);
    AUTO_LEAVE struct tree_folder folder = {.fd = -1};
    char target[PATH_MAX], aside[PATH_MAX], entry[PATH_MAX + 1], present[PATH_MAX] = "";
    bool is_there, is_ours;

    snprintf(entry, sizeof(entry), "%c%s", RECORD_LINK, name);
    snprintf(aside, sizeof(aside), "%s" ASIDE, last);
    if (!path_join(PLAN_PRIVATE, mount->path + 1, target) ||
        !record_missing(view, home, name, RECORD_POINT) ||
        (folder = tree_enter_parent(home, name, true)).fd < 0)
        return false;
    is_there = readlinkat(folder.fd, last, present, sizeof(present) - 1) >= 0 || errno != ENOENT;
    if (strcmp(present, target) == 0)
        return true;
    is_ours = strings_contain(records, entry);
    if (is_ours) {
        unlinkat(folder.fd, last, 0);
    } else if (fstatat(folder.fd, aside, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0) {
        errno = EEXIST;
        return false;
    } else {
        if (is_there && says_more(home, name, mount))
            notice_printf(view->launch,
                          "~/%s is a fresh copy; the kept home's own is ~/%s" ASIDE
                          " while the command runs",
                          name, name);
        if (!record(view, RECORD_ASIDE, name) ||
            (is_there && renameat2(folder.fd, last, folder.fd, aside, RENAME_NOREPLACE) < 0))
            return false;
    }
    return (is_ours || record(view, RECORD_LINK, name)) && symlinkat(target, folder.fd, last) == 0;
}

static bool place(struct view *view, int home, const struct mount *mount,
                  const struct strings *records, struct error *error)
{
    if (!mount->kept_home || mount->kind == MOUNT_SEED)
        return true;
    if (!mount_is_private(mount) || S_ISDIR(mount->mode))
        return record_missing(view, home, home_relative(view, mount->path),
                              mount->kind == MOUNT_LINK ? RECORD_HOST_LINK : RECORD_POINT) ||
               error_errno(error, "cannot note %s for the kept home", mount->path);
    if (!place_link(view, home, mount, records))
        notice_printf(view->launch, "not copying %s: %m; see what is in its way in %s", mount->path,
                      view->kept_home);
    return true;
}

/* Through another sandbox's link, this one finds the home's own file, unless it has a copy. */
static void follow_links(struct view *view, const struct strings *records)
{
    char link[PATH_MAX], aside[PATH_MAX];

    for (size_t i = 0; i < records->count; i++) {
        const char *name = records->items[i] + 1;

        if (records->items[i][0] == RECORD_LINK &&
            snprintf(link, PATH_MAX, PLAN_PRIVATE "%s/%s", home_place(view), name) < PATH_MAX &&
            snprintf(aside, PATH_MAX, "%s/%s" ASIDE, home_place(view), name) < PATH_MAX)
            plan_add_text(&view->plan, MOUNT_LINK, link, aside);
    }
}

bool home_settle(struct view *view, struct error *error)
{
    CLEANUP(strings_free) struct strings records = {0};
    AUTO_CLOSE int journals = -1, home = -1;

    if (view->kept_home) {
        if ((journals = lock_journals(error)) < 0)
            return false;
        home = path_open(AT_FDCWD, view->kept_home);
        view->home_journal = openat(journals, view->launch->policy->filesystem.home,
                                    O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        if (home >= 0 && view->home_journal >= 0)
            undo_if_alone(view, home);
        if (home < 0 || view->home_journal < 0 || flock(view->home_journal, LOCK_SH) < 0 ||
            !read_journal(view, &records))
            return error_errno(error, "cannot take up the kept home %s", view->kept_home);
    }
    follow_links(view, &records);
    if (!plan_settle(&view->plan))
        return error_no_memory(error);
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *mount = &view->plan.mounts[i];

        if ((mount->kind == MOUNT_PROJECT && !home_open_per_project(view, mount, error)) ||
            !place(view, home, mount, &records, error))
            return false;
    }
    return true;
}

void home_leave(struct view *view)
{
    AUTO_CLOSE int journals = -1, home = -1;

    if (view->project_home)
        fd_close(&view->project_lock);
    if (!view->kept_home || view->home_journal < 0)
        return;
    journals = lock_journals(&(struct error){0});
    home = path_open(AT_FDCWD, view->kept_home);
    if (journals >= 0 && home >= 0)
        undo_if_alone(view, home);
    flock(view->home_journal, LOCK_UN);
    fd_close(&view->home_journal);
}
