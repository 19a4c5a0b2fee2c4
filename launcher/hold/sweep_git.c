/* The sweep of git's own files, of which as much stays as runs nothing. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/gitconfig.h"
#include "launcher/changes/compare.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/harmless.h"
#include "launcher/git/git.h"
#include "launcher/git/index.h"
#include "launcher/hold/sweep_private.h"

static bool replace_real(const char *path, struct cursor text, mode_t mode)
{
    AUTO_LEAVE struct tree_folder folder = tree_enter_parent(AT_FDCWD, path, false);

    return folder.fd >= 0 && tree_replace(folder.fd, path_name(path), text, mode);
}

/* A submodule's names its checkout, which must not turn out to be somewhere else. */
static bool filter_new_config(const char *path, struct cursor text, struct buffer *harmless)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char folder[PATH_MAX], checkout[PATH_MAX];

    path_parent(path, folder);
    return harmless_submodule_worktree(folder, text, checkout) &&
                   path_resolve(&resolved, "/", checkout) && resolved.links.count == 0 &&
                   resolved.problem != EACCES
               ? harmless_new_submodule(text, harmless)
               : harmless_new_config(text, harmless);
}

/* The workload's version is held whole, and the harmless part of it takes its place. */
static void filter(struct sweep *sweep, const char *path, const struct harmless_file *row,
                   bool is_new_repository)
{
    AUTO_BUFFER struct buffer before = buffer_make(GITCONFIG_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_BUFFER struct buffer harmless = buffer_make(2 * GITCONFIG_MAX);
    struct stat status;

    if (!kept_is_exposed(sweep->kept, path))
        return;
    if (!tree_stat(AT_FDCWD, path, &status) || !S_ISREG(status.st_mode) ||
        !tree_read(AT_FDCWD, path, &text)) {
        sweep_path(sweep, path);
        return;
    }
    if (sweep_is_users(sweep, path, &status))
        return;
    kept_read_saved(sweep->kept, path, &before);
    if (!(is_new_repository && strcmp(row->path, "config") == 0
              ? filter_new_config(path, buffer_view(&text), &harmless)
              : row->filter(buffer_view(&before), buffer_view(&text), &harmless))) {
        /* Outside a .git, it could be a file that the user's own configuration includes. */
        if (gitdir_is_config(path) && (!is_new_repository || strstr(path, "/.git/")))
            strings_add(&sweep->harmless, path);
        return;
    }
    sweep_hold(sweep, path);
    if (buffer_length(&harmless) == 0 || harmless.failed)
        return;
    if (!replace_real(path, buffer_view(&harmless), status.st_mode | S_IRUSR))
        sweep_fail(sweep, "write", path);
    sweep_rebase(sweep, path);
}

/*
 * A .git or commondir file. What it leads to is swept too, if that is in the writable trees.
 * Elsewhere, it could be a folder that a workload has shaped and no sweep visits: a kept home.
 */
static void check_pointer(struct sweep *sweep, const char *folder, const char *name,
                          const char *prefix)
{
    AUTO_RESOLVED_PATH struct resolved_path target = {0};
    struct view view = {.launch = &sweep->launch};
    const struct base_file *base;
    char path[PATH_MAX];
    struct stat status;

    if (!path_join(folder, name, path) || !kept_is_exposed(sweep->kept, path) ||
        !tree_stat(AT_FDCWD, path, &status) || S_ISDIR(status.st_mode))
        return;
    base = kept_find(sweep->kept, path);
    if (S_ISREG(status.st_mode))
        git_follow(&view, folder, name, prefix, &target);
    if (!target.real[0] || target.problem == EACCES || target.links.count > 0 ||
        !(strings_contain(&sweep->kept->known_repositories, target.real) ||
          ((!base || !base->mode) && paths_find(&sweep->kept->writable, target.real))))
        sweep_path(sweep, path);
    for (size_t i = 0; i < target.links.count; i++)
        sweep_path(sweep, target.links.items[i]);
}

/* Git checks a path as it enters the index, and not as it is written from there to the checkout. */
static bool is_index_harmless(struct cursor file)
{
    static const size_t hash_sizes[] = {20, 32};
    struct index_reader reader;
    struct cursor rest, name;
    bool is_understood = false;

    for (size_t i = 0; i < ARRAY_SIZE(hash_sizes); i++) {
        if (!index_open(&reader, file, hash_sizes[i]))
            continue;
        is_understood = true;
        while (index_next(&reader))
            for (rest = cursor_from_string(reader.path); cursor_take_field(&rest, '/', &name);)
                if (reader.path[0] == '/' || cursor_equals(name, "..") ||
                    cursor_equals_caseless(name, ".git"))
                    return false;
    }
    return is_understood;
}

/* A split index has most of its entries in a sharedindex file. */
static void check_indexes(struct sweep *sweep, const char *folder, bool is_new)
{
    AUTO_FOLDER DIR *listing = tree_open_folder(AT_FDCWD, folder);
    const struct dirent *entry;
    char path[PATH_MAX];
    struct stat status;

    while ((entry = path_next_entry(listing))) {
        AUTO_BUFFER struct buffer file = buffer_make(INT32_MAX);
        struct cursor name = cursor_from_string(entry->d_name);

        /* What is held may be renamed NAME.held-ID, and be met again. */
        if ((cursor_equals(name, "index") ||
             (cursor_skip_prefix(&name, "sharedindex.") && !strstr(entry->d_name, ".held-"))) &&
            path_join(folder, entry->d_name, path) && tree_stat(AT_FDCWD, path, &status) &&
            S_ISREG(status.st_mode) &&
            (is_new || kept_has_changed_since(&status, sweep->kept->started)) &&
            !(tree_read(AT_FDCWD, path, &file) && is_index_harmless(buffer_view(&file))))
            sweep_path(sweep, path);
    }
}

void sweep_git_folder(struct sweep *sweep, const char *folder)
{
    bool is_new = !strings_contain(&sweep->kept->known_repositories, folder);
    char path[PATH_MAX];

    if (gitdir_is_linked(folder))
        check_pointer(sweep, folder, "commondir", "");
    else if (path_join(folder, "commondir", path))
        sweep_path(sweep, path);
    for (const struct harmless_file *row = harmless_files; row->path; row++)
        if (path_join(folder, row->path, path))
            filter(sweep, path, row, is_new);
    check_indexes(sweep, folder, is_new);
    for (const char *const *name = gitdir_obeyed; *name; name++)
        if (path_join(folder, *name, path))
            sweep_path(sweep, path);
}

void sweep_checkout(struct sweep *sweep, const char *checkout)
{
    check_pointer(sweep, checkout, ".git", "gitdir: ");
}

void sweep_carry_back(struct sweep *sweep, const char *path)
{
    struct error error;

    if (config_merge(sweep->kept, path, CONFIG_CARRY_BACK, &sweep->is_rebased, &error))
        return;
    notice_printf(&sweep->launch, "git's harmless settings are held too: %s", error.message);
    /* Unless the real file may have been written. */
    if (kept_find(sweep->kept, path)->flags & BASE_WATCHED)
        sweep->failure = error;
}
