/*
 * Runs a command again and again, and times each run: to its exit, or with -o to its first output.
 * It starts when standard input ends.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/tool.h"

static pid_t spawn(char **command, const posix_spawn_file_actions_t *actions)
{
    pid_t child;

    errno = posix_spawnp(&child, command[0], actions, NULL, command, environ);
    if (errno)
        err(1, "cannot run %s", command[0]);
    return child;
}

static void reap(pid_t child, const char *name)
{
    int status;

    if (waitpid(child, &status, 0) < 0)
        err(1, "cannot wait for %s", name);
    if (status != 0)
        errx(1, "%s failed, with wait status %#x", name, (unsigned)status);
}

static uint64_t time_to_exit(char **command)
{
    uint64_t start = now_ns();

    reap(spawn(command, NULL), command[0]);
    return now_ns() - start;
}

static uint64_t time_to_output(char **command)
{
    posix_spawn_file_actions_t actions;
    uint64_t start, elapsed;
    int ends[2];
    pid_t child;
    char byte;

    if (pipe2(ends, O_CLOEXEC) < 0 || posix_spawn_file_actions_init(&actions) != 0 ||
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO) != 0)
        errx(1, "cannot make a pipe");
    start = now_ns();
    child = spawn(command, &actions);
    close(ends[1]);
    if (read(ends[0], &byte, 1) != 1)
        errx(1, "%s wrote nothing", command[0]);
    elapsed = now_ns() - start;
    reap(child, command[0]);
    close(ends[0]);
    posix_spawn_file_actions_destroy(&actions);
    return elapsed;
}

int main(int argc, char **argv)
{
    bool until_output = argc > 1 && strcmp(argv[1], "-o") == 0;
    struct timings timings = {0};
    uint64_t start, duration;

    if (argc - until_output < 3)
        errx(2, "usage: bench-spawns [-o] MILLISECONDS COMMAND...");
    argv += until_output;
    duration = parse_number(argv[1]) * 1000000;
    while (getchar() != EOF)
        continue;

    start = now_ns();
    do
        timings_add(&timings, until_output ? time_to_output(argv + 2) : time_to_exit(argv + 2));
    while (now_ns() - start < duration);
    timings_print(&timings, start);
    return 0;
}
