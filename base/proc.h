#pragma once

#include <sys/types.h>

#include "base/cursor.h"

/* The first number of the field `name` in the text of /proc/PID/status; see proc(5). */
bool proc_status_field(struct cursor status, const char *name, unsigned base, uint64_t *value);

struct proc_stat {
    pid_t parent, session;
    bool has_executed; /* a program, since it was forked */
};

/* From /proc/PID/stat. */
bool proc_stat_read(pid_t pid, struct proc_stat *process);

/* The entries of /proc or /proc/PID/fd that are numbers. It allocates nothing, so a thread may use
 * it while another forks. */
struct proc_listing {
    int fd;
    size_t at, length;
    _Alignas(uint64_t) char entries[4096];
};

struct proc_listing proc_listing_open(const char *path);
const char *proc_listing_next(struct proc_listing *listing, int *number); /* NULL at the end */
void proc_listing_close(struct proc_listing *listing);

/* A fork that calls the second shows `name` alone in `ps`, and has no arguments any more. */
void proc_remember_arguments(int argc, char **argv);
bool proc_rename(const char *name);
