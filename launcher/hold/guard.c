/* inotify only makes it prompt: every check is also made on a timer. */
#include "launcher/hold/guard.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/gitconfig.h"
#include "launcher/changes/compare.h"
#include "launcher/fs/mounts.h"
#include "launcher/hold/hold.h"

enum {
    INTERVAL_MS = 500,
    /* After news, since an editor or git takes several steps. */
    HURRY_INTERVAL_MS = 2,
    HURRY_MS = 100,
    /* A held file that stays away this long was removed. Whoever makes it again, it is new. */
    ABSENCE_MS = 250,
    GAP_RECORDS_MAX = 1000,
    NAMES = IN_CREATE | IN_DELETE | IN_MOVE | IN_MASK_ADD | IN_ONLYDIR | IN_DONT_FOLLOW,
};

struct cover {
    struct mount *mount;
    int watch;             /* on its folder, or -1 */
    unsigned replacements; /* since it was last found in place */
    bool is_tainted;       /* a git configuration that the workload may have written */
    bool is_given_up;
    uint64_t absent_since;
};

struct guard {
    struct guard_sandbox sandbox;
    struct kept *kept;
    struct cover *covers;
    size_t count;
    int inotify;
    struct event *news, *timer;
    uint64_t hurry_until, gaps;
    bool is_base_stale;
};

static bool is_held(const struct mount *mount)
{
    return mount->kind == MOUNT_COPY || mount->kind == MOUNT_REDIRECT;
}

static void watch(struct guard *guard, struct cover *cover)
{
    char parent[PATH_MAX];

    path_parent(cover->mount->path, parent);
    cover->watch = inotify_add_watch(
        guard->inotify, parent, NAMES | (cover->mount->kind == MOUNT_REDIRECT ? IN_MODIFY : 0));
}

static void report(struct guard *guard, struct cover *cover, bool is_covered)
{
    const struct launch *launch = guard->sandbox.view->launch;
    const struct mount *mount = cover->mount;

    if (guard->gaps++ < GAP_RECORDS_MAX)
        launch->on_gap(launch->context, mount->path,
                       is_held(mount)              ? "held"
                       : mount->kind == MOUNT_HIDE ? "hide"
                                                   : "protect",
                       is_covered);
    cover->mount->has_lapsed = true;
    cover->replacements = 0;
}

/* True if any event was about a cover, or about worktrees. */
static bool read_news(struct guard *guard)
{
    _Alignas(struct inotify_event) char events[8192];
    bool is_news = false;
    ssize_t length;

    while (guard->inotify >= 0 && (length = read(guard->inotify, events, sizeof(events))) > 0) {
        const struct inotify_event *event;

        for (char *at = events; at < events + length; at += sizeof(*event) + event->len) {
            event = (const struct inotify_event *)at;
            is_news |= event->mask & (IN_ISDIR | IN_Q_OVERFLOW) && event->mask & ~IN_DELETE;
            for (size_t i = 0; i < guard->count; i++) {
                struct cover *cover = &guard->covers[i];
                const struct base_file *base;

                cover->is_tainted |= (event->mask & IN_Q_OVERFLOW) != 0;
                if (cover->watch != event->wd || event->len == 0 ||
                    strcmp(event->name, path_name(cover->mount->path)) != 0)
                    continue;
                is_news = true;
                base = kept_find(guard->kept, cover->mount->path);
                cover->replacements += (event->mask & (IN_DELETE | IN_MOVE)) != 0;
                /* Git never writes in place; a workload may, through what it opened in a gap. */
                cover->is_tainted |=
                    event->mask & IN_MODIFY &&
                    (cover->replacements > 0 || (base && base->flags & BASE_WATCHED));
            }
        }
    }
    return is_news;
}

static bool has_changed_copy(const struct kept *kept, const char *path)
{
    AUTO_BUFFER struct buffer saved = buffer_make(GITCONFIG_MAX);
    AUTO_BUFFER struct buffer copy = buffer_make(GITCONFIG_MAX);

    return !kept_read_saved(kept, path, &saved) ||
           !tree_read(kept->tree, kept_inside(path), &copy) ||
           !cursor_same(buffer_view(&saved), buffer_view(&copy));
}

/*
 * After a gap, the sweep trusts a real configuration only as it stood when the guard last took it
 * in. That is done only if the gap shows no sign of the workload. With `nested`, a workload can
 * make a gap itself.
 */
static void judge_config(struct guard *guard, struct cover *cover)
{
    const char *path = cover->mount->path;
    struct base_file *base = kept_find(guard->kept, path);
    struct stat status;

    read_news(guard);
    cover->is_tainted |= cover->watch < 0 || guard->sandbox.view->launch->policy->process.nested ||
                         !tree_stat(AT_FDCWD, path, &status) || status.st_nlink != 1 ||
                         (cover->replacements > 1 && has_changed_copy(guard->kept, path));
    base->flags |= BASE_WATCHED;
    guard->is_base_stale = true;
    for (int tries = 0; !cover->is_tainted && tries < HURRY_MS / HURRY_INTERVAL_MS; tries++) {
        if (config_merge(guard->kept, path, CONFIG_REFRESH, &guard->is_base_stale,
                         &(struct error){0}))
            return;
        usleep(HURRY_INTERVAL_MS * 1000);
    }
}

/* The sweep is to treat it as a path that was never covered. */
static void give_up(struct guard *guard, struct cover *cover)
{
    struct strings *covers = &guard->kept->covers;

    for (size_t i = covers->count; i-- > 0;)
        if (strcmp(covers->items[i], cover->mount->path) == 0)
            strings_remove(covers, i);
    cover->is_given_up = guard->is_base_stale = true;
}

static void mend(struct guard *guard, struct cover *cover, mode_t mode)
{
    const struct guard_sandbox *sandbox = &guard->sandbox;
    struct mount mount = *cover->mount;
    struct error error;
    bool is_mended;

    if (!is_held(&mount))
        mount.mode = mode;
    else if (mount.kind == MOUNT_COPY)
        copy_refresh(guard->kept, mount.path, &guard->is_base_stale);
    is_mended = mounts_mend(&sandbox->view->plan, &mount, sandbox->user_namespace,
                            sandbox->mount_namespace, &error);
    /* It was replaced again meanwhile. */
    if (!is_mended && error.code == ENOENT)
        return;
    if (is_mended && mount.kind == MOUNT_REDIRECT)
        judge_config(guard, cover);
    if (!is_mended) {
        notice_printf(sandbox->view->launch, "%s was replaced from outside, and is now open: %s",
                      mount.path, error.message);
        give_up(guard, cover);
    }
    report(guard, cover, is_mended);
    watch(guard, cover);
}

static void check(struct guard *guard, struct cover *cover)
{
    const char *path = cover->mount->path;
    AUTO_CLOSE int fd = path_open(guard->sandbox.root, path + 1);
    struct statx status;

    if (is_held(cover->mount) && !kept_cover_is_in_place(guard->kept, path))
        return;
    if (fd >= 0 && statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &status) == 0) {
        cover->absent_since = 0;
        if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
            mend(guard, cover, status.stx_mode);
    } else if (is_held(cover->mount) && path_is_absent(errno)) {
        cover->absent_since = cover->absent_since ?: clock_now();
        if (clock_now() - cover->absent_since >= ABSENCE_MS) {
            give_up(guard, cover);
            report(guard, cover, false);
        }
    }
}

static void show_new_worktrees(struct guard *guard, const char *git_folder)
{
    const struct guard_sandbox *sandbox = &guard->sandbox;
    AUTO_FOLDER DIR *folder = NULL;
    char worktrees[PATH_MAX], path[PATH_MAX];
    const struct dirent *entry;

    if (!path_join(git_folder, "worktrees", worktrees) ||
        !(folder = tree_open_folder(AT_FDCWD, worktrees)))
        return;
    inotify_add_watch(guard->inotify, worktrees, NAMES);
    while ((entry = path_next_entry(folder)) && path_join(worktrees, entry->d_name, path)) {
        AUTO_RESOLVED_PATH struct resolved_path file = {0};
        AUTO_CLOSE int shown = -1;

        if (!hold_find_outside_worktree(sandbox->view, path, &file))
            continue;
        shown = path_open(sandbox->root, file.real + 1);
        if (shown < 0 && errno == ENOENT && !plan_find(&sandbox->view->plan, MOUNT_HIDE, file.real))
            mounts_mend(&sandbox->view->plan,
                        &(struct mount){.kind = MOUNT_INSTALLED,
                                        .path = file.real,
                                        .mode = S_IFREG,
                                        .needs_point = true},
                        sandbox->user_namespace, sandbox->mount_namespace, &(struct error){0});
    }
}

static void refresh(struct guard *guard, const struct cover *cover)
{
    const char *path = cover->mount->path;
    const struct base_file *base = kept_find(guard->kept, path);
    struct stat status;

    /* The base of one that is away stays, so that the sweep knows the user's files if they return.
     */
    if (!is_held(cover->mount) || !base || cover->absent_since ||
        !kept_cover_is_in_place(guard->kept, path))
        return;
    if (cover->mount->kind == MOUNT_COPY)
        copy_refresh(guard->kept, path, &guard->is_base_stale);
    else if (!(base->flags & BASE_WATCHED) && cover->replacements == 0 &&
             tree_stat(AT_FDCWD, path, &status) && kept_stamp(&status) != base->real)
        config_merge(guard->kept, path, CONFIG_REFRESH, &guard->is_base_stale, &(struct error){0});
}

static void save(struct guard *guard)
{
    struct error error;

    if (guard->is_base_stale && !kept_save_base(guard->kept, &error))
        notice_printf(guard->sandbox.view->launch, "%s", error.message);
    guard->is_base_stale = false;
}

static void check_all(struct guard *guard, bool is_timer)
{
    const struct strings *repositories = &guard->kept->known_repositories;
    bool is_hurried = clock_now() < guard->hurry_until;
    struct timeval interval = clock_interval(is_hurried ? HURRY_INTERVAL_MS : INTERVAL_MS);

    for (size_t i = 0; i < guard->count; i++) {
        if (!guard->covers[i].is_given_up)
            check(guard, &guard->covers[i]);
        if (!guard->covers[i].is_given_up && is_timer && !is_hurried)
            refresh(guard, &guard->covers[i]);
    }
    for (size_t i = 0; i < repositories->count; i++)
        show_new_worktrees(guard, repositories->items[i]);
    save(guard);
    event_add(guard->timer, &interval);
}

static void on_event(UNUSED evutil_socket_t fd, short what, void *context)
{
    struct guard *guard = context;
    bool is_news = read_news(guard);

    if (is_news)
        guard->hurry_until = clock_now() + HURRY_MS;
    if (is_news || what & EV_TIMEOUT)
        check_all(guard, what & EV_TIMEOUT);
}

/* A mount on the host's own file, which the host can replace. */
static bool needs_guard(const struct kept *kept, const struct mount *mount)
{
    if (mount->needs_point || path_is_within(mount->path, "/proc"))
        return false;
    if (is_held(mount) || mount->kind == MOUNT_PROTECT || mount->kind == MOUNT_READ)
        return paths_find(&kept->writable, mount->path) &&
               !strings_contain(&kept->trees, mount->path);
    return mount->kind == MOUNT_HIDE &&
           (paths_find(&kept->writable, mount->path) || !paths_find(&kept->trees, mount->path));
}

struct guard *guard_start(struct guard_sandbox sandbox, struct event_base *base,
                          struct error *error)
{
    struct guard *guard = calloc(1, sizeof(*guard));
    const struct plan *plan = &sandbox.view->plan;
    bool ok = guard != NULL;

    if (ok) {
        guard->sandbox = sandbox;
        guard->kept = sandbox.view->launch->kept;
        guard->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    }
    for (size_t i = 0; ok && i < plan->count; i++) {
        if (!needs_guard(guard->kept, &plan->mounts[i]))
            continue;
        ok = array_grow(&guard->covers, guard->count, sizeof(*guard->covers));
        if (ok) {
            guard->covers[guard->count].mount = &plan->mounts[i];
            watch(guard, &guard->covers[guard->count++]);
        }
    }
    if (ok && guard->count > 0 && guard->inotify < 0)
        notice_printf(sandbox.view->launch,
                      "a protected file that is replaced from outside stays open for up to half a "
                      "second; raise the sysctl fs.inotify.max_user_instances");
    if (ok && guard->count == 0)
        fd_close(&guard->inotify);
    if (ok && guard->inotify >= 0)
        ok = (guard->news =
                  event_new(base, guard->inotify, EV_READ | EV_PERSIST, on_event, guard)) &&
             event_add(guard->news, NULL) == 0;
    if (ok && (guard->timer = evtimer_new(base, on_event, guard))) {
        /* For what was replaced since it was mounted. */
        event_active(guard->timer, EV_TIMEOUT, 0);
        return guard;
    }
    guard_free(guard);
    error_no_memory(error);
    return NULL;
}

uint64_t guard_finish(struct guard *guard)
{
    read_news(guard);
    for (size_t i = 0; i < guard->count; i++) {
        struct cover *cover = &guard->covers[i];

        /* The kernel takes milliseconds to let go of a watch, and can do so during the sweep. */
        inotify_rm_watch(guard->inotify, cover->watch);
        if (!cover->is_given_up && cover->replacements > 0) {
            if (cover->mount->kind == MOUNT_REDIRECT)
                judge_config(guard, cover);
            report(guard, cover, false);
        }
        if (cover->mount->has_lapsed && !cover->is_given_up)
            notice_printf(guard->sandbox.view->launch,
                          "%s was replaced from outside, so for a moment the command could %s it",
                          cover->mount->path,
                          cover->mount->kind == MOUNT_HIDE ? "read or write" : "write");
        if (cover->mount->has_lapsed && cover->is_tainted && cover->mount->kind == MOUNT_REDIRECT)
            notice_printf(guard->sandbox.view->launch,
                          "so the settings that you made meanwhile are held too, unless they are "
                          "harmless");
    }
    save(guard);
    return guard->gaps;
}

void guard_free(struct guard *guard)
{
    if (!guard)
        return;
    if (guard->news)
        event_free(guard->news);
    if (guard->timer)
        event_free(guard->timer);
    fd_close(&guard->inotify);
    free(guard->covers);
    free(guard);
}
