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
