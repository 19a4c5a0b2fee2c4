/* Runs a command again and again, and times each run. It starts when standard input ends. */
#include <err.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/tool.h"

static void run(char **command)
{
    int status;
    pid_t child;

    errno = posix_spawnp(&child, command[0], NULL, NULL, command, environ);
    if (errno || waitpid(child, &status, 0) < 0)
        err(1, "cannot run %s", command[0]);
    if (status != 0)
        errx(1, "%s failed, with wait status %#x", command[0], (unsigned)status);
}

int main(int argc, char **argv)
{
    struct timings timings = {0};
    uint64_t start, duration;

    if (argc < 3)
        errx(2, "usage: bench-spawns MILLISECONDS COMMAND...");
    duration = parse_number(argv[1]) * 1000000;
    while (getchar() != EOF)
        continue;

    start = now_ns();
    do {
        uint64_t before = now_ns();

        run(argv + 2);
        timings_add(&timings, now_ns() - before);
    } while (now_ns() - start < duration);
    timings_print(&timings, start);
    return 0;
}
