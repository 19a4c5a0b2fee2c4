#include "launcher/hold/sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/protected.h"
#include "launcher/hold/sweep_private.h"

enum {
    APPEARED_MAX = 100
};

void sweep_fail(struct sweep *sweep, const char *what, const char *path)
{
    if (!sweep->failure.message[0])
        error_errno(&sweep->failure, "cannot %s %.512s", what, path);
}

void sweep_rebase(struct sweep *sweep, const char *path)
{
    sweep->is_rebased = true;
    kept_rebase(sweep->kept, path, &sweep->failure);
}

static int compare_stamps(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

/* A new worktree checks out the project's own protected files, which are as harmless there. */
static bool has_twin(const struct sweep *sweep, const char *path, const struct stat *status)
{
    const struct strings *known = &sweep->kept->known_checkouts;
    const char *checkout = paths_find(&sweep->findings.checkouts, path);
    struct digest digest;
    char twin[PATH_MAX];

    if (!checkout || strings_contain(known, checkout) || !S_ISREG(status->st_mode) ||
        !tree_digest(AT_FDCWD, path, &digest))
        return false;
    for (size_t i = 0; i < known->count; i++) {
        const struct base_file *base = path_join(known->items[i], path + strlen(checkout) + 1, twin)
                                           ? kept_find(sweep->kept, twin)
                                           : NULL;

        if (base && S_ISREG(base->mode) && strcmp(base->digest.text, digest.text) == 0 &&
            !(status->st_mode & ~base->mode & S_IXUSR))
            return true;
    }
    return false;
}

bool sweep_is_users(const struct sweep *sweep, const char *path, const struct stat *status)
{
    const struct base_file *base = kept_find(sweep->kept, path);
    uint64_t stamp = kept_stamp(status);

    return bsearch(&stamp, sweep->stamps, sweep->stamp_count, sizeof(stamp), compare_stamps) ||
           (base && base->mode && base_matches(base, status)) || has_twin(sweep, path, status);
}

/* Whether tree/ has a version that is neither the user's nor this same one. */
static bool is_taken(const struct kept *kept, const char *path)
{
    const struct base_file *base = kept_find(kept, path);
    struct digest held, real;
    struct stat status;

    return tree_stat(kept->tree, kept_inside(path), &status) &&
           !(base && base->copy == kept_stamp(&status)) &&
           !(tree_digest(kept->tree, kept_inside(path), &held) &&
             tree_digest(AT_FDCWD, path, &real) && strcmp(held.text, real.text) == 0);
}

void sweep_hold(struct sweep *sweep, const char *path)
{
    AUTO_LEAVE struct tree_folder from = tree_enter_parent(AT_FDCWD, path, false);
    AUTO_LEAVE struct tree_folder into = kept_enter_parent(sweep->kept, path, false);
    const char *name = path_name(path);
    char aside[NAME_MAX + 1];

    errno = into.fd < 0 ? errno : EEXIST;
    if (from.fd >= 0 && into.fd >= 0 && !is_taken(sweep->kept, path) &&
        tree_remove(into.fd, name, NULL, &(struct error){0}) && tree_move(from.fd, into.fd, name))
        return;
    /* No tool reads it under another name, and that takes no room. */
    snprintf(aside, sizeof(aside), "%.200s.held-%s", name, sweep->kept->id);
    notice_printf(&sweep->launch, "cannot hold %s (%s), so it is renamed %s", path, strerror(errno),
                  aside);
    if (renameat(from.fd, name, from.fd, aside) < 0)
        sweep_fail(sweep, "take away the protected file", path);
}

static bool is_sample(const char *path, const struct stat *status)
{
    struct cursor name = cursor_from_string(path);

    return S_ISREG(status->st_mode) && strstr(path, "/hooks/") &&
           cursor_skip_suffix(&name, ".sample");
}

static bool sweep_entry(struct sweep *sweep, char path[PATH_MAX]);

static bool sweep_folder(struct sweep *sweep, char path[PATH_MAX], mode_t mode)
{
    CLEANUP(strings_free) struct strings names = {0};
    const struct base_file *base = kept_find(sweep->kept, path);
    const char *exception = protected_exception(path);
    size_t length = strlen(path);
    bool has_held = false;

    if (!tree_list(AT_FDCWD, path, &names) && errno != EACCES)
        sweep_fail(sweep, "list", path);
    for (size_t i = 0; i < names.count; i++) {
        if (exception && strcmp(names.items[i], exception) == 0)
            continue;
        if (snprintf(path + length, PATH_MAX - length, "/%s", names.items[i]) <
            (int)(PATH_MAX - length))
            has_held |= sweep_entry(sweep, path);
        path[length] = '\0';
    }
    if (has_held) {
        AUTO_LEAVE struct tree_folder real = tree_enter_parent(AT_FDCWD, path, false);
        AUTO_CLOSE int held = tree_open(sweep->kept->tree, kept_inside(path));

        if (held >= 0)
            fchmod(held, (base && S_ISDIR(base->mode) ? base->mode : mode) & ACCESSPERMS);
        if (!base || !S_ISDIR(base->mode))
            unlinkat(real.fd, path_name(path), AT_REMOVEDIR);
    }
    return has_held;
}

/* True if anything was held. */
static bool sweep_entry(struct sweep *sweep, char path[PATH_MAX])
{
    const struct base_file *base;
    struct stat status;

    if (!kept_is_exposed(sweep->kept, path))
        return false;
    if (!tree_stat(AT_FDCWD, path, &status)) {
        if (!path_is_absent(errno) && errno != EACCES)
            sweep_fail(sweep, "look at", path);
        return false;
    }
    if (S_ISDIR(status.st_mode))
        return sweep_folder(sweep, path, status.st_mode);
    if (is_sample(path, &status) || strings_contain(&sweep->harmless, path) ||
        sweep_is_users(sweep, path, &status))
        return false;
    sweep_hold(sweep, path);
    base = kept_find(sweep->kept, path);
    if (!base && sweep->kept->appeared.count < APPEARED_MAX)
        strings_add(&sweep->kept->appeared, path);
    /* Its cover was lost, so there is no version of the user's to put back. */
    if (base && !(base->flags & BASE_WATCHED))
        sweep_rebase(sweep, path);
    return true;
}

bool sweep_path(struct sweep *sweep, const char *path)
{
    char way[PATH_MAX];
    struct stat status;

    /* Not path_resolve, which a closed folder stops. */
    snprintf(way, sizeof(way), "%s", path);
    while (way[1] && !tree_stat(AT_FDCWD, way, &status))
        path_parent(way, way);
    return way[1] && (strcmp(way, path) == 0 || S_ISLNK(status.st_mode)) && sweep_entry(sweep, way);
}

/* The configuration of one of `git_folders`: sweep_git_folder has left only its harmless part. */
static bool is_filtered(const struct sweep *sweep, const struct strings *git_folders,
                        const char *path)
{
    char parent[PATH_MAX];

    path_parent(path, parent);
    return gitdir_is_config(path) && strings_contain(git_folders, parent) &&
           strings_contain(&sweep->findings.git_folders, parent);
}

/* A path from git's configuration, which may pass through links of the user's. */
static void sweep_setting(struct sweep *sweep, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!path_resolve(&resolved, "/", path))
        sweep_fail(sweep, "follow", path);
    for (size_t i = 0; i < resolved.links.count; i++)
        if (sweep_path(sweep, resolved.links.items[i]))
            return;
    if (!path_is_within(sweep->kept->workspace, resolved.real) &&
        !is_filtered(sweep, &sweep->findings.git_folders, resolved.real))
        sweep_path(sweep, resolved.real);
}

/* Each checkout or git folder by itself, so that one that cannot be read shelters no other. */
static void sweep_settings(struct sweep *sweep, char *folder, bool is_checkout)
{
    struct view view = {.launch = &sweep->launch, .workspace = sweep->kept->workspace};
    struct strings list = {(char *[]){folder, NULL}, 1};
    struct findings one = {0};
    CLEANUP(strings_free) struct strings paths = {0};

    *(is_checkout ? &one.checkouts : &one.git_folders) = list;
    hold_list_settings(&view, &one, &paths);
    if (view.failed)
        notice_printf(&sweep->launch, "look at %s before you run git there: %s", folder,
                      view.failure.message);
    for (size_t i = 0; i < paths.count; i++)
        sweep_setting(sweep, paths.items[i]);
}

/* The user's version of a watched file goes back where the workload's was taken away. */
static void restore(struct sweep *sweep, const struct base_file *base)
{
    AUTO_LEAVE struct tree_folder saved = {.fd = -1}, real = {.fd = -1};
    const char *name = path_name(base->path);
    struct stat status;

    if (S_ISDIR(base->mode) || !base->mode || !(base->flags & BASE_WATCHED) ||
        !tree_stat(sweep->kept->tree, kept_inside(base->path), &status) ||
        tree_stat(AT_FDCWD, base->path, &status))
        return;
    saved = kept_enter_parent(sweep->kept, base->path, true);
    real = tree_enter_parent(AT_FDCWD, base->path, true);
    if (saved.fd < 0 || real.fd < 0 || !tree_copy(saved.fd, real.fd, name))
        sweep_fail(sweep, "put back your version of", base->path);
}

/* A cover moves with its folder. Whatever stands in its old place now may be the workload's. */
static void drop_moved_covers(struct kept *kept)
{
    for (size_t i = kept->covers.count; i-- > 0;)
        if (!kept_cover_is_in_place(kept, kept->covers.items[i]))
            strings_remove(&kept->covers, i);
}

/* Where there was no such folder to mount, what the workload made in it is moved there now. */
static void carry_exception(struct sweep *sweep, const char *cover)
{
    CLEANUP(strings_free) struct strings names = {0};
    const char *exception = protected_exception(cover);
    struct kept *kept = sweep->kept;
    char folder[PATH_MAX], path[PATH_MAX];

    if (!exception || !path_join(cover, exception, folder) || kept_find(kept, folder) ||
        !tree_list(kept->tree, kept_inside(folder), &names))
        return;
    if (!strings_contain(&kept->writable, folder) &&
        (!strings_add(&kept->writable, folder) || !kept_save_base(kept, &sweep->failure)))
        return;
    if (names.count > 0)
        mkdir(folder, ACCESSPERMS);
    for (size_t i = 0; i < names.count && path_join(folder, names.items[i], path); i++) {
        AUTO_LEAVE struct tree_folder from = kept_enter_parent(kept, path, false);
        AUTO_LEAVE struct tree_folder into = tree_enter_parent(AT_FDCWD, path, false);

        if (from.fd < 0 || into.fd < 0 || !tree_move(from.fd, into.fd, names.items[i]))
            notice_printf(&sweep->launch, "cannot move %s into place (%s), so it is held", path,
                          strerror(errno));
    }
}

/* Through such a link, what is held or in a kept home would be back in the workspace. */
static void sweep_new_links(struct sweep *sweep)
{
    const struct strings *links = &sweep->findings.new_links;
    struct stat status;

    for (size_t i = 0; i < links->count; i++) {
        AUTO_RESOLVED_PATH struct resolved_path resolved = {0};

        if (tree_stat(AT_FDCWD, links->items[i], &status) &&
            kept_has_changed_since(&status, sweep->kept->started) &&
            path_resolve(&resolved, "/", links->items[i]) &&
            kept_is_in_state(sweep->kept, resolved.real))
            sweep_path(sweep, links->items[i]);
    }
}

static void sweep_trees(struct sweep *sweep)
{
    CLEANUP(strings_free) struct strings paths = {0};
    const struct findings *findings = &sweep->findings;
    struct kept *kept = sweep->kept;
    bool failed = false;

    drop_moved_covers(kept);
    for (size_t i = 0; i < kept->covers.count; i++) {
        carry_exception(sweep, kept->covers.items[i]);
        if (gitdir_is_config(kept->covers.items[i]))
            sweep_carry_back(sweep, kept->covers.items[i]);
    }
    hold_search(&kept->writable, &sweep->findings);
    if (findings->failure.code == ENAMETOOLONG)
        notice_printf(&sweep->launch, "%s; remove it, or run no tool there",
                      findings->failure.message);
    else if (findings->failure.message[0])
        sweep->failure = findings->failure;
    sweep_new_links(sweep);
    for (size_t i = 0; i < findings->git_links.count; i++)
        sweep_path(sweep, findings->git_links.items[i]);
    for (size_t i = 0; i < findings->git_folders.count; i++)
        sweep_git_folder(sweep, findings->git_folders.items[i]);
    for (size_t i = 0; i < findings->checkouts.count; i++)
        sweep_checkout(sweep, findings->checkouts.items[i]);
    hold_list_built_in(kept, findings, &paths, &failed);
    if (failed)
        error_no_memory(&sweep->failure);
    for (size_t i = 0; i < paths.count; i++)
        sweep_path(sweep, paths.items[i]);
    for (size_t i = 0; i < kept->named.count; i++)
        if (!is_filtered(sweep, &kept->known_repositories, kept->named.items[i]))
            sweep_path(sweep, kept->named.items[i]);
    for (size_t i = 0; i < kept->file_count; i++)
        restore(sweep, kept->files[i]);
    for (size_t i = 0; i < findings->checkouts.count; i++)
        sweep_settings(sweep, findings->checkouts.items[i], true);
    for (size_t i = 0; i < findings->git_folders.count; i++)
        if (strcmp(path_name(findings->git_folders.items[i]), ".git") != 0)
            sweep_settings(sweep, findings->git_folders.items[i], false);
}

bool sweep_finish(struct kept *kept, void (*notice)(void *context, const char *text), void *context,
                  struct error *error)
{
    struct sweep sweep = {.kept = kept,
                          .launch = {.kept = kept, .notice = notice, .context = context},
                          .findings.since = kept->started,
                          .stamp_count = kept->file_count};

    if (kept->writable.count > 0) {
        sweep.stamps = calloc(kept->file_count + 1, sizeof(*sweep.stamps));
        if (!sweep.stamps)
            return error_no_memory(error);
        for (size_t i = 0; i < kept->file_count; i++)
            sweep.stamps[i] = kept->files[i]->real;
        qsort(sweep.stamps, kept->file_count, sizeof(*sweep.stamps), compare_stamps);
        sweep_trees(&sweep);
        free(sweep.stamps);
        strings_free(&sweep.harmless);
        findings_free(&sweep.findings);
    }
    if (sweep.is_rebased && !kept_save_base(kept, error))
        return false;
    if (sweep.failure.message[0]) {
        *error = sweep.failure;
        return error_advise(error,
                            "programs outside may obey what the sandbox wrote; mend that, "
                            "and run `fwctl diff %s` to try again",
                            kept->id);
    }
    return true;
}
