#include "launcher/changes/gitdir.h"

#include <strings.h>

#include "base/tree.h"

/* What a git folder has that is no state. A branch's name may be any of these, but is in refs/. */
static const char *const files[] = {
    "/config",       "/config.worktree",      "/description", "/hooks",   "/info/attributes",
    "/info/exclude", "/info/sparse-checkout", "/lfs/objects", "/modules", "/worktrees",
};

const char *const gitdir_obeyed[] = {"hooks", "remotes", "branches", NULL};

static bool has(int folder, const char *name)
{
    return tree_stat(folder, name, &(struct stat){0});
}

/* What HEAD holds is not asked: it could be spoilt in one run and mended in the next. */
bool gitdir_is(int folder, const char *name)
{
    return strcasecmp(name, ".git") == 0 ||
           (has(folder, "HEAD") &&
            (has(folder, "commondir") || (has(folder, "objects") && has(folder, "refs"))));
}

bool gitdir_may_use(struct cursor name)
{
    static const char *const starts[] = {
        "AUTO_MERGE", "BISECT_",     "MERGE_",      "NOTES_",       "branches", "common",
        "config",     "description", "fsmonitor",   "gc.",          "gitdir",   "hooks",
        "index",      "info",        "lfs",         "locked",       "logs",     "lost-found",
        "modules",    "objects",     "packed-refs", "rebase-",      "ref",      "remotes",
        "rr-cache",   "sequencer",   "shallow",     "sharedindex.", "worktrees"};

    for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
        if (cursor_skip_prefix(&name, starts[i]))
            return true;
    return cursor_skip_suffix(&name, "HEAD") || cursor_skip_suffix(&name, "MSG");
}

bool gitdir_is_state(const struct strings *git_folders, const char *path)
{
    const char *rest = NULL;

    for (size_t i = 0; i < git_folders->count; i++)
        if (path_is_within(path, git_folders->items[i]) &&
            (!rest || path + strlen(git_folders->items[i]) > rest))
            rest = path + strlen(git_folders->items[i]);
    for (size_t i = 0; rest && rest[0] && i < ARRAY_SIZE(files); i++)
        if (path_is_within(rest, files[i]) || path_is_within(files[i], rest))
            return false;
    return rest && rest[0];
}

bool gitdir_is_linked(const char *folder)
{
    char parent[PATH_MAX];

    path_parent(folder, parent);
    return strcmp(path_name(parent), "worktrees") == 0;
}

bool gitdir_is_config(const char *path)
{
    return strcmp(path_name(path), "config") == 0 ||
           strcmp(path_name(path), "config.worktree") == 0;
}
