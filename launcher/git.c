/* What git needs from outside the workspace: who the user is, and a linked worktree's folders. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/gitconfig.h"
#include "launcher/notice.h"
#include "launcher/view.h"

enum {
    INCLUDES_MAX = 32,
    HEAD_MAX = 255, /* as much of HEAD as git reads to judge it */
    OBJECT_NAME_MIN = 40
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

bool git_follow(struct view *view, const char *folder, const char *name, const char *prefix,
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
    return git_follow(view, tree, ".git", "gitdir: ", folder) && S_ISDIR(folder->mode);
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
    return path_join(view->workspace, ".git", file) &&
           git_follow(view, folder, "gitdir", "", &back) && strcmp(back.real, file) == 0 &&
           git_follow(view, folder, "commondir", "", &named) && strcmp(named.real, common) == 0;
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

/* Git's own blanks, and no more: to accept a HEAD that git rejects would be to miss a warning. */
static bool is_head(struct cursor text)
{
    if (!cursor_skip_prefix(&text, "ref:"))
        return cursor_take_while(&text, byte_is_hex).length >= OBJECT_NAME_MIN;
    cursor_take_while(&text, byte_is_blank);
    return cursor_skip_prefix(&text, "refs/");
}

static bool has_head(int folder)
{
    char text[HEAD_MAX];
    ssize_t length = readlinkat(folder, "HEAD", text, sizeof(text));
    AUTO_CLOSE int fd = -1;

    if (length >= 0)
        return length >= 5 && memcmp(text, "refs/", 5) == 0;
    fd = openat(folder, "HEAD", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    length = fd < 0 ? -1 : pread(fd, text, sizeof(text), 0);
    return length > 0 && is_head(cursor_make(text, (size_t)length));
}

bool git_is_valid(const char *folder)
{
    AUTO_CLOSE int fd = path_open(AT_FDCWD, folder);

    return fd >= 0 && has_head(fd) && faccessat(fd, "objects", X_OK, 0) == 0 &&
           faccessat(fd, "refs", X_OK, 0) == 0;
}

/* A workload can write a .git file that names any repository. It cannot write the link back. */
static bool find_repository(struct view *view, const struct route *named, char repository[PATH_MAX])
{
    if (!is_our_worktree(view, named->real, repository)) {
        if (!is_our_module(view, named->real))
            return false;
        memcpy(repository, named->real, strlen(named->real) + 1);
    }
    return git_is_valid(repository) && !view_escaping_link(view, named) &&
           (!plan_find(&view->plan, MOUNT_WRITE, named->real) ||
            plan_find(&view->plan, MOUNT_WRITE, repository));
}

/* A `read` that holds the workspace too is the backdrop to both, not a ruling on the repository. */
static bool is_granted_read_only(const struct view *view, const char *repository)
{
    for (size_t i = 0; i < view->plan.count; i++) {
        const struct mount *grant = &view->plan.mounts[i];

        if (grant->kind == MOUNT_READ && path_is_within(repository, grant->path) &&
            !path_is_within(view->workspace, grant->path))
            return true;
    }
    return false;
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
    if (!is_granted_read_only(view, repository))
        plan_add(&view->plan, kind, repository, S_IFDIR);
    view_add_links(view, &named);
}
