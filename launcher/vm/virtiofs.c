#include "launcher/vm/virtiofs.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "launcher/workload/command.h"

/* The newest option that we give, from virtiofsd 1.13. QEMU's own, which needs root, lacks it. */
#define TRANSLATE_UID "translate-uid"

/* An older guest cannot share a mapping of an uncached file, as SQLite's WAL does. */
#define KERNEL_LEAST "6.6"

enum {
    PROGRAM_MAX = 256 << 20,
    OPEN_FILES_LEAST = 4096, /* it keeps some 600 back, and needs two for a file of the guest's */
};

/* It is read and not asked, since nothing may run it outside the sandbox. */
static bool is_recent(const char *path)
{
    AUTO_BUFFER struct buffer program = buffer_make(PROGRAM_MAX);
    struct error ignored;

    return path && path_read(path, &program, &ignored) &&
           memmem(buffer_string(&program), buffer_length(&program), TRANSLATE_UID,
                  strlen(TRANSLATE_UID));
}

bool virtiofs_find(struct vm *vm, struct error *error)
{
    CLEANUP(command_free) struct command command = {0};
    AUTO_BUFFER struct buffer folders = buffer_make(INT32_MAX);
    struct rlimit files, size;

    buffer_printf(&folders, "%s:/usr/libexec", getenv("PATH") ?: "/usr/local/bin:/usr/bin");
    if (!command_find(&command, (char *[]){(char *)"virtiofsd", NULL}, buffer_string(&folders),
                      error))
        return false;
    if (!is_recent(command.real_path))
        vm->why_9p = "virtiofs needs virtiofsd 1.13 or later, as in Debian 13's package virtiofsd";
    else if (strverscmp(vm->release, KERNEL_LEAST) < 0)
        vm->why_9p = "virtiofsd needs a guest with Linux " KERNEL_LEAST " or later";
    else if (getuid() == 0) /* it would claim capabilities, which the sandbox has given up */
        vm->why_9p = "virtiofsd is used only for a user other than root";
    else if (getrlimit(RLIMIT_NOFILE, &files) < 0 || files.rlim_max < OPEN_FILES_LEAST)
        vm->why_9p = "virtiofsd needs `ulimit -Hn` to be 4096 or more";
    else if (getrlimit(RLIMIT_FSIZE, &size) < 0 || size.rlim_cur < vm->memory)
        vm->why_9p = "virtiofsd needs the guest's memory as a file, which is past `ulimit -f`";
    else
        vm->virtiofsd = STEAL(command.real_path);
    return true;
}

void virtiofs_forgo(struct vm *vm, const char *why)
{
    free(STEAL(vm->virtiofsd));
    vm->why_9p = why;
}

/* The kernel picks an abstract name, in a network namespace where no workload runs yet. */
int virtiofs_listen(int *client)
{
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct sockaddr *address = (struct sockaddr *)&name;
    socklen_t length = sizeof(name);

    *client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, address, sizeof(name.sun_family)) < 0 || listen(listener, 1) < 0 ||
        getsockname(listener, address, &length) < 0 || connect(*client, address, length) < 0)
        return -1;
    return fd_steal(&listener);
}

/*
 * Its own sandbox needs namespaces, which ours refuses. Any cache would hide outside edits, and
 * would cost it a descriptor for each file that the guest has seen. It has only our ids to give.
 * It needs openat2 to stay in the view, though no filter can see that call's mode; a set-id bit
 * that is set in this way goes with the file's first write.
 */
bool virtiofs_arguments(int listener, struct strings *arguments)
{
    AUTO_BUFFER struct buffer words = buffer_make(4096);
    struct cursor rest, word;

    buffer_printf(&words,
                  "--fd=%d --shared-dir=" VIRTIOFS_VIEW " --sandbox=none --seccomp=kill"
                  " --cache=never --allow-mmap --xattr --announce-submounts"
                  " --inode-file-handles=never --rlimit-nofile=0 --log-level=error"
                  " --" TRANSLATE_UID "=squash-guest:0:%u:%u --translate-gid=squash-guest:0:%u:%u",
                  listener, getuid(), UINT32_MAX, getgid(), UINT32_MAX);
    for (rest = buffer_view(&words); cursor_take_word(&rest, &word);)
        if (!strings_add_text(arguments, word))
            return false;
    return !words.failed;
}
