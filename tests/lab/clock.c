/* Preloaded into fwctl, this adds a number of seconds to every clock. The number is in a file that
 * is mapped before the gate confines itself, so a test can change it at any later moment. The gate
 * gets no variable of ours, so that file is named after this library. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void)
{
    Dl_info library;
    char path[PATH_MAX];
    int file;

    if (!dladdr((const void *)&offset, &library))
        abort();
    snprintf(path, sizeof(path), "%s.data", library.dli_fname);
    file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        abort();
    offset = mmap(NULL, sizeof(*offset), PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    if (offset)
        now->tv_sec += *offset;
    return 0;
}
