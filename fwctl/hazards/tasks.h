/* The threads that /proc lists. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_path {
    char text[64];
};

/* 0 is the caller. */
struct proc_path hazards_proc_path(pid_t pid, const char *name);

struct task {
    pid_t parent;
    uid_t uids[4]; /* real, effective, saved and for files */
    uint64_t permitted;
    char name[32];
};

/* `folder` is the thread's in /proc. True ends the visits; false leaves errno set if it failed. */
typedef bool task_visitor(void *context, pid_t pid, int folder);

/*
 * Every thread of every other process. Returns the process at which the visits ended; or 0, with
 * errno 0 unless a thread that is still there was missed.
 */
pid_t tasks_visit(task_visitor *visit, void *context);

/* False for a kernel thread, and for one that has gone. */
bool task_read(int folder, struct task *task);
bool task_read_process(pid_t pid, struct task *task);

/* A number that tells network namespaces apart, or 0. */
ino_t task_network(int folder);
ino_t task_network_of(pid_t pid);

/* Whether the thread may be in the user namespace of `pid`, to judge by their maps of ids. */
bool task_shares_users(int folder, pid_t pid);
