/* What git needs from outside the workspace: a linked worktree's folders. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/account.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/gitconfig.h"
#include "launcher/fs/globs.h"
#include "launcher/git/git.h"
#include "launcher/git/tracked.h"

enum {
    LINK_FILE_MAX = 1 << 20, /* as much of a .git file as git reads */
    HEAD_MAX = 255,          /* as much of HEAD as git reads to judge it */
    OBJECT_NAME_MIN = 40
};

bool git_read(struct view *view, const char *path, bool is_optional, struct buffer *text)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    struct stat status;
    struct error cause;

    if (path_read(path, text, &cause))
        return true;
    if (path_is_absent(cause.code))
        return false;
    view_find(view, &resolved, "/", path);
    /* Docker, told to mount a file that is not there, leaves a folder of root's in its place. */
    if ((cause.code == EACCES || cause.code == EISDIR) && is_optional &&
        lstat(resolved.found, &status) == 0 && status.st_uid != geteuid())
        return false;
    return view_fail(view, "cannot read git's file %.512s: %s", path, cause.message);
}

/* `text` starts after the '~'. Git fails on a home that it cannot find, so that names nothing. */
static bool take_home(struct cursor *text, struct account *account)
{
    AUTO_FREE char *own = folder_home();
    struct cursor user = cursor_from_string("");
    char name[sizeof(account->name)];

    cursor_take_field(text, '/', &user);
    if (user.length == 0)
        return own && cursor_to_string(cursor_from_string(own), account->home, PATH_MAX);
    return cursor_to_string(user, name, sizeof(name)) && account_by_name(name, account);
}

bool git_locate(struct view *view, const char *folder, const char *value, char path[PATH_MAX])
{
    struct cursor text = cursor_from_string(value);
    struct account account;

    cursor_skip_prefix(&text, ":(optional)");
    if (cursor_at_end(&text))
        return false;
    if (cursor_skip_prefix(&text, "~")) {
        if (!take_home(&text, &account))
            return false;
        folder = account.home;
    } else {
        if (cursor_skip_prefix(&text, "%(prefix)/"))
            folder = "/usr";
        if (cursor_skip_prefix(&text, "/"))
            folder = "/";
    }
    if (path_join(folder, value + strlen(value) - text.length, path))
        return true;
    view_check(view, "follow git's setting for", value, ENAMETOOLONG);
    return false;
}

bool git_follow(struct view *view, const char *folder, const char *name, const char *prefix,
                struct resolved_path *resolved)
{
    AUTO_BUFFER struct buffer text = buffer_make(LINK_FILE_MAX);
    AUTO_RESOLVED_PATH struct resolved_path file;
    struct cursor named;
    char path[PATH_MAX];

    if (!view_find_checked(view, "read git's files in", &file, folder, name) ||
        S_ISDIR(file.mode) || !git_read(view, file.real, true, &text) ||
        !gitconfig_parse_link(buffer_view(&text), prefix, &named))
        return false;
    if (!cursor_to_string(named, path, sizeof(path)))
        return view_fail(view, "cannot read git's file %.512s: the path in it is too long",
                         file.real);
    if (!view_find(view, resolved, folder, path) &&
        plan_find(&view->plan, MOUNT_WRITE, resolved->found))
        view_check(view, "read git's files in", resolved_path_obstacle(resolved),
                   resolved->problem);
    return resolved->problem == 0;
}

bool git_follow_file(struct view *view, const char *tree, struct resolved_path *folder)
{
    return git_follow(view, tree, ".git", "gitdir: ", folder) && S_ISDIR(folder->mode);
}

/* gitrepository-layout(5): `folder` is COMMON/worktrees/NAME, and names its worktree's .git file.
 */
static bool is_our_worktree(struct view *view, const char *top, const char *folder,
                            char common[PATH_MAX])
{
    AUTO_RESOLVED_PATH struct resolved_path link = {0};
    AUTO_RESOLVED_PATH struct resolved_path back = {0};
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    char file[PATH_MAX];

    path_parent(folder, common);
    if (strcmp(path_name(common), "worktrees") != 0)
        return false;
    path_parent(common, common);
    return path_join(top, ".git", file) && view_find_source(view, &link, folder, "gitdir") &&
           git_follow(view, folder, "gitdir", "", &back) && strcmp(back.real, file) == 0 &&
           git_follow(view, folder, "commondir", "", &named) && strcmp(named.real, common) == 0;
}

/* A submodule's git folder links back with core.worktree. */
static bool is_our_module(struct view *view, const char *top, const char *folder)
{
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path back = {0};
    struct gitconfig config;

    if (!view_read(view, folder, "config", &text))
        return false;
    config = gitconfig_make(buffer_view(&text));
    while (gitconfig_next(&config))
        if (gitconfig_is(&config, "core.worktree"))
            return view_find(view, &back, folder, config.value) && strcmp(back.real, top) == 0;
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

static bool git_is_valid(const char *folder)
{
    AUTO_CLOSE int fd = path_open(AT_FDCWD, folder);

    return fd >= 0 && has_head(fd) && faccessat(fd, "objects", X_OK, 0) == 0 &&
           faccessat(fd, "refs", X_OK, 0) == 0;
}

/* A workload can write a .git file that names any repository. It cannot write the link back. */
static bool find_repository(struct view *view, const char *top, const struct resolved_path *named,
                            char repository[PATH_MAX])
{
    if (!is_our_worktree(view, top, named->real, repository)) {
        if (!is_our_module(view, top, named->real))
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

/* A home that is a checkout, of dotfiles, is not the project of each folder in it. */
static void advise_on_top(const struct view *view, const char *top)
{
    const struct policy *policy = view->launch->policy;
    bool is_writable = view->workspace_kind == MOUNT_WRITE;
    char dot_git[PATH_MAX];

    if (!path_join(top, ".git", dot_git) || view_shows(view, dot_git) ||
        (view->host_home && path_is_within(view->host_home, top)))
        return;
    if (policy->project && strcmp(policy->project, top) == 0)
        notice_printf(view->launch,
                      "git cannot see its repository, %s; run from there, or add "
                      "--write '$" PATH_PROJECT "'",
                      top);
    else
        notice_printf(view->launch, "git cannot see its repository, %s; run from there%s%s", top,
                      is_writable ? ", or add --write " : "", is_writable ? top : "");
}

/* As `git clone --shared` makes. A workload can write the list, so it grants nothing by itself. */
static void advise_on_alternates(struct view *view, const char *top)
{
    AUTO_BUFFER struct buffer text = buffer_make(LINK_FILE_MAX);
    struct cursor rest, line;
    char path[PATH_MAX];

    if (!view_shows(view, top) || !view_read(view, top, ".git/objects/info/alternates", &text))
        return;
    rest = buffer_view(&text);
    if (cursor_take_field(&rest, '\n', &line) && cursor_to_string(line, path, sizeof(path)) &&
        path[0] == '/' && strcmp(path_name(path), "objects") == 0 && !view_shows(view, path) &&
        !view->launch->only_reads_kept)
        notice_printf(view->launch,
                      "git cannot see the objects that its repository borrows; if you set that up, "
                      "add --read %s",
                      path);
}

void git_plan(struct view *view)
{
    AUTO_RESOLVED_PATH struct resolved_path file = {0};
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    char repository[PATH_MAX], top[PATH_MAX];

    if (!tracked_find_top(view->workspace, top))
        return;
    view->checkout = strdup(top);
    view->plan.failed |= !view->checkout;
    advise_on_top(view, top);
    advise_on_alternates(view, top);
    if (!plan_find(&view->plan, view->workspace_kind, top) ||
        !view_find_source(view, &file, top, ".git") || !git_follow_file(view, top, &named) ||
        path_is_within(named.real, top))
        return;
    if (!find_repository(view, top, &named, repository)) {
        notice_printf(view->launch,
                      "not granting %s: .git names it, but it does not link back; if the worktree "
                      "was moved, run `git worktree repair`",
                      named.real);
        return;
    }
    view->repository = strdup(repository);
    view->plan.failed |= !view->repository;
    if (!is_granted_read_only(view, repository))
        plan_add(&view->plan, view->workspace_kind, repository, S_IFDIR);
    view_add_links(view, &named);
}
