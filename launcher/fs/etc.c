/*
 * /etc: the host's, less its secrets, with the sandbox's resolver settings.
 *
 * It is usually one mount with a few files covered. In two cases it is put together entry by entry
 * in a tmpfs instead: when a file of ours has none to cover, and for root, since a cover on
 * /etc/shadow would fall off the next time that the host replaced the file.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/fs/steps.h"

#define RESOLV_CONF "/etc/resolv.conf"
#define NSSWITCH    "/etc/nsswitch.conf"

enum {
    TEXT_MAX = 1 << 20,
    DEPTH_MAX = 16
};

/* What an ordinary user may be able to read through a group. For root, the modes are read too. */
static const char *const secrets[] = {
    "/etc/shadow",          "/etc/shadow-",
    "/etc/gshadow",         "/etc/gshadow-",
    "/etc/ssl/private",     "/etc/pki/tls/private",
    "/etc/krb5.keytab",     "/etc/sudoers",
    "/etc/sudoers.d",       "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d", "/etc/wireguard",
    "/etc/kubernetes",      "/etc/rancher/k3s/k3s.yaml",
};

static bool is_public(mode_t mode)
{
    return S_ISDIR(mode) ? (mode & S_IXOTH) : S_ISREG(mode) && (mode & S_IROTH);
}

static bool scan(struct view *view, const char *path, unsigned depth, struct error *error);

static bool scan_entry(struct view *view, DIR *folder, const char *parent,
                       const struct dirent *entry, unsigned depth, struct error *error)
{
    struct stat status = {.st_mode = S_IFLNK};
    char path[PATH_MAX];

    if (entry->d_type == DT_LNK && depth > 0)
        return true;
    if (!path_join(parent, entry->d_name, path))
        return error_set(error, "cannot examine %s: a path in it is too long", parent);
    if (entry->d_type != DT_LNK &&
        fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || error_errno(error, "cannot examine %s", path);
    if (S_ISLNK(status.st_mode)) {
        view_add_links(view, &(struct resolved_path){.links = {(char *[]){path}, 1}});
        return true;
    }
    if (!is_public(status.st_mode) || depth == DEPTH_MAX) {
        plan_add(&view->plan, MOUNT_HIDE, path, status.st_mode);
        return true;
    }
    if (depth == 0)
        plan_add(&view->plan, MOUNT_INSTALLED, path, status.st_mode);
    return !S_ISDIR(status.st_mode) || geteuid() != 0 || scan(view, path, depth + 1, error);
}

/* Adds each entry of /etc itself and, for root, hides all beneath that others could not read. */
static bool scan(struct view *view, const char *path, unsigned depth, struct error *error)
{
    AUTO_FOLDER DIR *folder = opendir(path);
    const struct dirent *entry;

    if (!folder)
        return error_errno(error, "cannot list %s", path);
    while ((entry = view_next_entry(view, "list", folder, path)))
        if (!scan_entry(view, folder, path, entry, depth, error))
            return false;
    return true;
}

/* The other sources talk to daemons that do not exist inside, and some then end the search. */
static bool needs_no_daemon(struct cursor sources)
{
    struct cursor word;
    bool has_dns = false;

    while (cursor_take_word(&sources, &word)) {
        if (cursor_equals(word, "dns"))
            has_dns = true;
        else if (!cursor_equals(word, "files") && !cursor_equals(word, "myhostname"))
            return false;
    }
    return has_dns;
}

bool etc_rewrite_nsswitch(struct cursor original, struct buffer *rewritten)
{
    struct cursor line;
    bool changed = false;

    while (cursor_take_field(&original, '\n', &line)) {
        struct cursor sources = line, database;

        if (cursor_take_until(&sources, ':', &database) &&
            cursor_equals(cursor_trim(database), "hosts") && !needs_no_daemon(sources)) {
            /* Some systems have no other way to resolve the machine's own name. */
            bool own_name = memmem(line.data, line.length, "myhostname", strlen("myhostname"));

            buffer_printf(rewritten, "hosts: files %sdns", own_name ? "myhostname " : "");
            changed = true;
        } else {
            buffer_append_cursor(rewritten, line);
        }
        buffer_append_u8(rewritten, '\n');
    }
    return changed;
}

static void add_text(struct view *view, const char *path, struct buffer *text)
{
    plan_add_text(&view->plan, MOUNT_TEXT, path, buffer_string(text));
    view->plan.failed |= text->failed;
}

static bool plan_resolver(struct view *view, struct error *error)
{
    AUTO_BUFFER struct buffer original = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer rewritten = buffer_make(2 * TEXT_MAX);

    plan_add_bytes(&view->plan, MOUNT_TEXT, RESOLV_CONF, view->launch->resolv_conf);
    /* Without the file, the C library asks DNS. */
    if (!file_read(AT_FDCWD, NSSWITCH, &original, error))
        return error->code == ENOENT || error->code == EACCES;
    if (etc_rewrite_nsswitch(buffer_view(&original), &rewritten))
        add_text(view, NSSWITCH, &rewritten);
    return true;
}

void etc_hide_secrets(struct view *view)
{
    for (size_t i = 0; i < ARRAY_SIZE(secrets); i++)
        if (access(secrets[i], R_OK) == 0 || access(secrets[i], X_OK) == 0 ||
            (errno != EACCES && !path_is_absent(errno)))
            view_hide(view, "/", secrets[i]);
}

bool etc_make_room(struct view *view, const char *folder)
{
    struct plan *plan = &view->plan;

    if (plan_find(plan, MOUNT_READ, folder) || plan_find(plan, MOUNT_WRITE, folder) ||
        plan_find(plan, MOUNT_HIDE, folder))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_FRAME && strcmp(plan->mounts[i].path, folder) == 0)
            return true;
    if (access(folder, R_OK) < 0)
        return false;
    plan_add(plan, MOUNT_FRAME, folder, S_IFDIR);
    view->failed = view->failed || !scan(view, folder, 0, &view->failure);
    return true;
}

bool etc_append(struct view *view, const char *path, const char *text)
{
    AUTO_BUFFER struct buffer whole = buffer_make(INT32_MAX);
    struct stat status;

    if (lstat(path, &status) == 0 ? !view_read(view, "/", path, &whole)
                                  : !etc_make_room(view, "/etc"))
        return false;
    buffer_printf(&whole, "\n%s", text);
    add_text(view, path, &whole);
    return true;
}

/* Why the view cannot have a new file at `path`; or NULL, once room is made for it. */
static const char *make_room_for_file(struct view *view, const char *path)
{
    char folder[PATH_MAX];
    struct stat status;

    if (lstat(path, &status) == 0)
        return "this machine has its own";
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
        if (lstat(folder, &status) < 0)
            break;
        if (!S_ISDIR(status.st_mode) || !is_public(status.st_mode) || !etc_make_room(view, folder))
            return "its folder is granted, hidden or no plain folder";
    }
    return NULL;
}

void etc_add_file(struct view *view, const char *path, struct cursor text)
{
    const char *obstacle = make_room_for_file(view, path);

    if (obstacle)
        notice_printf(view->launch, "not adding %s of filesystem.files: %s", path, obstacle);
    else
        plan_add_bytes(&view->plan, MOUNT_TEXT, path, text);
}

bool etc_plan(struct view *view, struct error *error)
{
    struct stat status;

    if (geteuid() != 0 && lstat(RESOLV_CONF, &status) == 0) {
        plan_add(&view->plan, MOUNT_INSTALLED, "/etc", S_IFDIR);
    } else {
        plan_add(&view->plan, MOUNT_FRAME, "/etc", S_IFDIR);
        if (!scan(view, "/etc", 0, error))
            return false;
    }
    etc_hide_secrets(view);
    return plan_resolver(view, error);
}
