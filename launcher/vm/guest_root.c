/* What root's scripts expect of a system, and the view lacks. It all goes into the layer. */
#include <errno.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "launcher/vm/guest.h"
#include "launcher/vm/vm.h"
#include "launcher/workload/environment.h"

#define DOCKER "/usr/bin/docker"

static const char *const folders[] = {
    "/root",     "/home",           "/mnt",
    "/run/lock", "/var/spool",      "/var/cache/apt/archives/partial",
    "/usr/bin",  "/usr/local/bin",  "/var/log/apt",
    "/sbin",     "/usr/local/sbin",
};

/* The host's kmod, if it has one, knows only the host's kernel. */
static const char modprobe[] =
    "#!/bin/sh\n"
    "status=0 quiet=\n"
    "for word; do case $word in\n"
    "    --quiet | -q | -qa | -aq) quiet=1 ;;\n"
    "    -- | --all | --verbose | -[abv] | -va | -av) ;;\n"
    "    -* | *=*) echo \"modprobe: fwctl's guest only loads by name, and takes no $word\" >&2\n"
    "        exit 1 ;;\n"
    "esac; done\n"
    "for word; do case $word in -*) ;; *) " VM_MODPROBE_PATH " \"$word\" || { status=1\n"
    "    [ \"$quiet\" ] || echo \"modprobe: cannot find or load $word\" >&2; } ;;\n"
    "esac; done\n"
    "exit $status\n";

/* The real one refuses to run, since the view shows none of its files as root's. */
static const char sudo[] =
    "#!/bin/sh\n"
    "user=root shell= idle=\n"
    "while :; do case $1 in\n"
    "    -u | -[EHnS]u | --user) user=$2; shift ;;\n"
    "    -p | --prompt) shift ;;\n"
    "    --user=*) user=${1#*=} ;;\n"
    "    -u*) user=${1#-u} ;;\n"
    "    -i | --login | -s | --shell) shell=${SHELL:-/bin/sh} ;;\n"
    "    -[vkK] | --validate) idle=true ;;\n"
    "    -[EHnS] | -[EHnS][EHnS] | --preserve-env* | --set-home | --non-interactive) ;;\n"
    "    --) shift; break ;;\n"
    "    -*) echo \"sudo: fwctl's guest is root already, and takes no $1\" >&2; exit 1 ;;\n"
    "    *) break ;;\n"
    "esac; shift; done\n"
    "[ $# -gt 0 ] || set -- $shell $idle\n"
    "[ $# -gt 0 ] || { echo 'sudo: give a command' >&2; exit 1; }\n"
    "[ \"$user\" = root ] || exec runuser -u \"$user\" -- env \"$@\"\n"
    "exec env \"$@\"\n";

/*
 * No service manager runs. dockerd listens early, and answers once it is ready. It would give a
 * containerd of its own only 15 seconds, which a busy machine can miss.
 */
static const char docker[] =
    "#!/bin/sh\n"
    "start() {\n"
    "    [ ! -S \"$2\" ] || return 0\n"
    "    (cd /; exec setsid flock \"/run/lock/$1\" \"$1\") >>/var/log/docker.log 2>&1 &\n"
    "    until [ -S \"$2\" ]; do\n"
    "        kill -0 $! 2>/dev/null || { tail /var/log/docker.log >&2; return 1; }\n"
    "        sleep 0.5\n"
    "    done\n"
    "}\n"
    "[ \"$DOCKER_HOST\" ] || [ -S /run/docker.sock ] ||\n"
    "    { start containerd /run/containerd/containerd.sock &&\n"
    "        start dockerd /run/docker.sock; }\n"
    "exec " DOCKER " \"$@\"\n";

/* Those in /usr/local stay first on PATH when a package replaces the others. */
static const struct {
    const char *path, *text, *needs;
} scripts[] = {
    {"/sbin/modprobe", modprobe, "/"},
    {"/usr/local/sbin/modprobe", modprobe, "/"},
    {"/usr/bin/sudo", sudo, "/"},
    {"/usr/local/bin/sudo", sudo, "/"},
    {"/usr/local/bin/docker", docker, DOCKER},
};

/* HOME may go through a link, which must be followed as it will be once `root` is the root. */
static bool read_in_root(const char *root, const char *path, struct buffer *content)
{
    struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    AUTO_CLOSE int top = path_open(AT_FDCWD, root);
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, top, path, &how, sizeof(how));

    return fd >= 0 && fd_read_all(fd, content);
}

/* ssh looks in /root and not in $HOME, and refuses a config that another user owns. */
static bool equip_ssh(const struct guest *guest, const char *root, struct error *error)
{
    const char *home = environment_get(&guest->lists[VM_LIST_ENVIRONMENT], "HOME");
    const struct guest_path folder = guest_path(root, "/root/.ssh");
    AUTO_BUFFER struct buffer config = buffer_make(INT32_MAX);

    if (!home || strcmp(home, "/root") == 0 || mkdir(folder.text, 0700) < 0)
        return true;
    if (symlink(guest_path(home, "/.ssh/known_hosts").text,
                guest_path(folder.text, "/known_hosts").text) < 0)
        return error_errno(error, "cannot make /root/.ssh/known_hosts");
    return !read_in_root(root, guest_path(home, "/.ssh/config").text, &config) ||
           file_replace(guest_path(folder.text, "/config").text, buffer_view(&config), 0600, error);
}

bool guest_equip_root(const struct guest *guest, const char *root, struct error *error)
{
    AUTO_BUFFER struct buffer index = buffer_make(INT32_MAX);

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        if (!file_make_folders(guest_path(root, folders[i]).text, 0755, error))
            return false;
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
        if (access(guest_path(root, scripts[i].needs).text, F_OK) == 0 &&
            !file_replace(guest_path(root, scripts[i].path).text,
                          cursor_from_string(scripts[i].text), 0755, error))
            return false;
    /* The host's engine keeps it from the monitor, and the guest's makes another. */
    unlink(guest_path(root, "/etc/docker/key.json").text);
    if (symlink("/proc/1/exe", guest_path(root, VM_MODPROBE_PATH).text) < 0)
        return error_errno(error, "cannot make " VM_MODPROBE_PATH);
    return equip_ssh(guest, root, error) && file_read(AT_FDCWD, VM_MODULE_INDEX, &index, error) &&
           file_replace(guest_path(root, "/run" VM_MODULE_INDEX).text, buffer_view(&index), 0600,
                        error) &&
           file_write(guest->proc, "sys/kernel/modprobe", VM_MODPROBE_PATH, error);
}
