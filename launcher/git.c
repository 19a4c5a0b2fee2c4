/* What git needs from outside the workspace: who the user is, and a linked worktree's folders. */
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "launcher/gitconfig.h"
#include "launcher/notice.h"
#include "launcher/view.h"

enum {
    INCLUDES_MAX = 32
};

struct identity {
    char name[PATH_MAX], email[PATH_MAX];
    unsigned files_read;
};

/* git-config(1), "Conditional includes". Only gitdir conditions are ever true here. */
static bool condition_holds(const struct view *view, struct cursor condition)
{
    int flags = cursor_skip_prefix(&condition, "gitdir/i:") ? FNM_CASEFOLD : 0;
    char pattern[PATH_MAX], folder[PATH_MAX];
    const char *start = "*/", *end = "";

    if (!flags && !cursor_skip_prefix(&condition, "gitdir:"))
        return false;
    if (cursor_skip_suffix(&condition, "/"))
        end = "/*";
    if (cursor_skip_prefix(&condition, "~"))
        start = view->host_home;
    else if (cursor_skip_prefix(&condition, "/"))
        start = "/";
    return snprintf(pattern, sizeof(pattern), "%s%.*s%s", start, CURSOR_PRINT(condition), end) <
               PATH_MAX &&
           path_join(view->workspace, ".git", folder) &&
           fnmatch(pattern, view->repository ? view->repository : folder, flags) == 0;
}

static bool is_include(const struct view *view, const struct gitconfig *config)
{
    return gitconfig_is(config, "include", "path") ||
           (gitconfig_is(config, "includeif", "path") && condition_holds(view, config->subsection));
}

static void read_identity(struct view *view, const char *folder, const char *name,
                          struct identity *identity)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    struct gitconfig config;
    char path[PATH_MAX];

    if (strncmp(name, "~/", 2) == 0) {
        folder = view->host_home;
        name += 2;
    }
    if (identity->files_read++ >= INCLUDES_MAX ||
        !path_join(name[0] == '/' ? "/" : folder, name, path) || !view_read(view, "/", path, &text))
        return;
    path_parent(path, path);
    config = gitconfig_make(buffer_view(&text));
    while (gitconfig_next(&config)) {
        if (gitconfig_is(&config, "user", "name"))
            memcpy(identity->name, config.value, sizeof(identity->name));
        else if (gitconfig_is(&config, "user", "email"))
            memcpy(identity->email, config.value, sizeof(identity->email));
        else if (is_include(view, &config))
            read_identity(view, path, config.value, identity);
    }
}

static void append_setting(struct buffer *config, const char *key, const char *value)
{
    if (!value[0])
        return;
    buffer_printf(config, "%s\t%s = \"", buffer_length(config) ? "" : "[user]\n", key);
    for (; *value; value++)
        buffer_printf(config, "%s%c", *value == '"' || *value == '\\' ? "\\" : "", *value);
    buffer_append_string(config, "\"\n");
}

void git_identity(struct view *view, struct buffer *config)
{
    const char *base = getenv("XDG_CONFIG_HOME");
    struct identity identity = {0};

    if (base && base[0] == '/')
        read_identity(view, base, "git/config", &identity);
    else
        read_identity(view, view->host_home, ".config/git/config", &identity);
    read_identity(view, view->host_home, ".gitconfig", &identity);
    append_setting(config, "name", identity.name);
    append_setting(config, "email", identity.email);
}

/* Follows a file that holds `prefix` and a path, which starts at the file's folder. */
static bool follow(struct view *view, const char *folder, const char *name, const char *prefix,
                   struct route *route)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * PATH_MAX);
    struct cursor line;
    char path[PATH_MAX];

    if (!view_read(view, folder, name, &text))
        return false;
    line = cursor_trim(buffer_view(&text));
    return cursor_skip_prefix(&line, prefix) && cursor_to_string(line, path, sizeof(path)) &&
           view_find(view, route, folder, path);
}

bool git_follow_file(struct view *view, const char *tree, struct route *folder)
{
    return follow(view, tree, ".git", "gitdir: ", folder) && S_ISDIR(folder->mode);
}

/* gitrepository-layout(5): `folder` is COMMON/worktrees/NAME, and names its worktree's .git file.
 */
static bool is_our_worktree(struct view *view, const char *folder, char common[PATH_MAX])
{
    AUTO_ROUTE struct route back = {0};
    AUTO_ROUTE struct route named = {0};
    char file[PATH_MAX];

    path_parent(folder, common);
    if (strcmp(path_name(common), "worktrees") != 0)
        return false;
    path_parent(common, common);
    return path_join(view->workspace, ".git", file) && follow(view, folder, "gitdir", "", &back) &&
           strcmp(back.real, file) == 0 && follow(view, folder, "commondir", "", &named) &&
           strcmp(named.real, common) == 0;
}

/* A submodule's git folder links back with core.worktree. */
static bool is_our_module(struct view *view, const char *folder)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_ROUTE struct route back = {0};
    struct gitconfig config;

    if (!view_read(view, folder, "config", &text))
        return false;
    config = gitconfig_make(buffer_view(&text));
    while (gitconfig_next(&config))
        if (gitconfig_is(&config, "core", "worktree"))
            return view_find(view, &back, folder, config.value) &&
                   strcmp(back.real, view->workspace) == 0;
    return false;
}

static bool is_git_folder(struct view *view, const char *folder)
{
    AUTO_ROUTE struct route head = {0};
    AUTO_ROUTE struct route objects = {0};

    return view_find(view, &head, folder, "HEAD") && view_find(view, &objects, folder, "objects");
}

/* A workload can write a .git file that names any repository. It cannot write the link back. */
static bool find_repository(struct view *view, const struct route *named, char repository[PATH_MAX])
{
    if (!is_our_worktree(view, named->real, repository)) {
        if (!is_our_module(view, named->real))
            return false;
        memcpy(repository, named->real, strlen(named->real) + 1);
    }
    return is_git_folder(view, repository) && !view_escaping_link(view, named) &&
           (!plan_find(&view->plan, MOUNT_WRITE, named->real) ||
            plan_find(&view->plan, MOUNT_WRITE, repository));
}

void git_plan(struct view *view, enum mount_kind kind)
{
    AUTO_ROUTE struct route named = {0};
    char repository[PATH_MAX];

    if (!git_follow_file(view, view->workspace, &named) ||
        path_is_within(named.real, view->workspace))
        return;
    if (!find_repository(view, &named, repository)) {
        notice_printf(view->launch,
                      "not granting %s: .git names it, but it does not link back; if the worktree "
                      "was moved, run `git worktree repair`",
                      named.real);
        return;
    }
    view->repository = strdup(repository);
    view->plan.failed |= !view->repository;
    plan_add(&view->plan, kind, repository, S_IFDIR);
    view_add_links(view, &named);
}
