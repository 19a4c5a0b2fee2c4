/* Threads, as /proc lists them. Each has namespaces and capabilities of its own. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/proc.h"
#include "fwctl/hazards/private.h"

enum {
    KERNEL_THREAD = 0x00200000, /* PF_KTHREAD */
    STAT_FIELDS_BEFORE_FLAGS = 6,
};

/* Keeps errno, unless it says only that a process has gone, or is another user's under hidepid. */
static void note_problem(int *problem)
{
    if (errno && errno != ENOENT && errno != ESRCH && errno != EACCES && errno != EPERM)
        *problem = errno;
}

/* The next entry that is a number, or 0. */
static pid_t next_id(DIR *folder, int *problem)
{
    const struct dirent *entry;
    uint64_t id;

    while ((entry = path_next_entry(folder)))
        if (cursor_to_number(cursor_from_string(entry->d_name), 10, INT_MAX, &id))
            return (pid_t)id;
    note_problem(problem);
    return 0;
}

static bool visit_threads(pid_t pid, task_visitor *visit, void *context, int *problem)
{
    AUTO_FOLDER DIR *threads = opendir(hazards_proc_path(pid, "task").text);
    char name[32];

    for (pid_t id; (id = next_id(threads, problem));) {
        AUTO_CLOSE int folder = -1;

        snprintf(name, sizeof(name), "task/%d", id);
        errno = 0;
        folder = open(hazards_proc_path(pid, name).text, O_PATH | O_CLOEXEC);
        if (folder >= 0 && visit(context, pid, folder))
            return true;
        note_problem(problem);
    }
    return false;
}

pid_t tasks_visit(task_visitor *visit, void *context)
{
    DIR *processes = opendir("/proc");
    int problem = 0;
    pid_t pid;

    if (!processes)
        return 0;
    while ((pid = next_id(processes, &problem)) &&
           (pid == getpid() || !visit_threads(pid, visit, context, &problem)))
        continue;
    closedir(processes);
    errno = problem;
    return pid;
}

static ino_t inode_of(int folder, const char *path)
{
    struct stat status;

    return fstatat(folder, path, &status, 0) == 0 ? status.st_ino : 0;
}

/* net/dev has an inode of its own in each namespace, and unlike ns/net it needs no ptrace rights.
 */
ino_t task_network(int folder)
{
    return inode_of(folder, "net/dev");
}

ino_t task_network_of(pid_t pid)
{
    return inode_of(AT_FDCWD, hazards_proc_path(pid, "net/dev").text);
}

static bool read_text(int folder, const char *path, struct buffer *text)
{
    struct error ignored;

    buffer_truncate(text, 0);
    return file_read(folder, path, text, &ignored);
}

/* proc(5): the name is in brackets, and may hold any byte, so the last ')' ends it. */
static bool parse_stat(struct cursor text, struct task *task)
{
    struct cursor part, name, rest;
    uint64_t flags;

    if (!cursor_take_until(&text, '(', &part))
        return false;
    for (rest = text; cursor_take_until(&rest, ')', &part);)
        continue;
    if (!cursor_take(&text, text.length - rest.length, &name) || !cursor_skip_suffix(&name, ")"))
        return false;
    snprintf(task->name, sizeof(task->name), "%.*s", CURSOR_PRINT(name));
    for (int i = 0; i <= STAT_FIELDS_BEFORE_FLAGS; i++)
        if (!cursor_take_word(&rest, &part))
            return false;
    return cursor_to_number(part, 10, UINT64_MAX, &flags) && !(flags & KERNEL_THREAD);
}

static bool parse_status(struct cursor text, struct task *task)
{
    struct cursor line = {0}, word;
    uint64_t value;

    if (!proc_status_field(text, "CapPrm", 16, &task->permitted) ||
        !proc_status_field(text, "PPid", 10, &value))
        return false;
    task->parent = (pid_t)value;
    while (cursor_take_field(&text, '\n', &line) && !cursor_skip_prefix(&line, "Uid:"))
        continue;
    for (size_t i = 0; i < ARRAY_SIZE(task->uids); i++) {
        if (!cursor_take_word(&line, &word) || !cursor_to_number(word, 10, UINT32_MAX, &value))
            return false;
        task->uids[i] = (uid_t)value;
    }
    return true;
}

bool task_read(int folder, struct task *task)
{
    AUTO_BUFFER struct buffer text = buffer_make(HAZARD_TEXT_MAX);

    return read_text(folder, "stat", &text) && parse_stat(buffer_view(&text), task) &&
           read_text(folder, "status", &text) && parse_status(buffer_view(&text), task);
}

bool task_read_process(pid_t pid, struct task *task)
{
    AUTO_CLOSE int folder = open(hazards_proc_path(pid, "").text, O_PATH | O_CLOEXEC);

    return folder >= 0 && task_read(folder, task);
}

bool task_shares_users(int folder, pid_t pid)
{
    AUTO_BUFFER struct buffer one = buffer_make(HAZARD_TEXT_MAX);
    AUTO_BUFFER struct buffer other = buffer_make(HAZARD_TEXT_MAX);

    return !read_text(folder, "uid_map", &one) ||
           !read_text(AT_FDCWD, hazards_proc_path(pid, "uid_map").text, &other) ||
           cursor_equals(buffer_view(&one), buffer_string(&other));
}

/* What task_network_of would say of a process in `network`, or 0. A child goes in to look. */
static ino_t identify_network(int network)
{
    AUTO_CLOSE int reader = -1;
    ino_t inode = 0;
    int ends[2];
    pid_t child;

    if (!channel_open(ends))
        return 0;
    reader = ends[0];
    child = fork();
    if (child == 0) {
        inode = setns(network, CLONE_NEWNET) == 0 ? task_network_of(0) : 0;
        _exit(!fd_write_all(ends[1], cursor_make(&inode, sizeof(inode))));
    }
    close(ends[1]);
    if (child < 0)
        return 0;
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return read(reader, &inode, sizeof(inode)) == sizeof(inode) ? inode : 0;
}

struct network_mark {
    const char *file;
    ino_t inode;
    bool was_refused;
};

static bool is_member(void *context, UNUSED pid_t pid, int folder)
{
    struct network_mark *network = context;
    ino_t inode = inode_of(folder, network->file);
    struct task task;

    network->was_refused |= !inode && errno == EACCES;
    return inode && inode == network->inode && task_read(folder, &task);
}

pid_t hazards_find_member(int network)
{
    struct network_mark by_link = {.file = "ns/net"}, by_list = {.file = "net/dev"};
    struct stat status;
    pid_t pid;

    if (fstat(network, &status) < 0)
        return 0;
    by_link.inode = status.st_ino;
    pid = tasks_visit(is_member, &by_link);
    if (pid || !by_link.was_refused)
        return pid;
    by_list.inode = identify_network(network);
    if (by_list.inode)
        return tasks_visit(is_member, &by_list);
    errno = EAGAIN;
    return 0;
}
