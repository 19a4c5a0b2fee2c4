/* Which file an execve of another process names, and whether the kernel will run it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* As execveat(2) takes it, in the thread `pid`. */
struct program_name {
    pid_t pid;
    int folder;
    const char *path;
    int flags;
};

/*
 * False if the call is bound to fail. Otherwise `program` has no link in it; or it is the path as
 * given, if that cannot be followed. `asks_landlock` costs time, and is for process.commands.
 */
bool trace_find_program(const struct program_name *name, bool asks_landlock,
                        char program[PATH_MAX]);
