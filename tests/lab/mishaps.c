/* Preloaded into fwctl, this makes allocations fail and the wall clock jump. Its orders are in a
 * file that is mapped before the gate confines itself, so a test can change them at any moment. The
 * gate gets no variable of ours, so that file is named after this library. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* As FIELDS in mishaps.py. */
static volatile struct {
    int64_t wall_offset;
    int64_t pid; /* whose allocations are counted; 0 is everybody's */
    int64_t allocations;
    int64_t first_failure;
    int64_t failures;
} * orders;

__attribute__((constructor)) static void map_orders(void)
{
    Dl_info library;
    char path[PATH_MAX];
    int file;

    /* The programs that start fwctl have the same environment. */
    if (strncmp(program_invocation_short_name, "fwctl", strlen("fwctl")) != 0)
        return;
    if (!dladdr((const void *)&orders, &library))
        abort();
    snprintf(path, sizeof(path), "%s.data", library.dli_fname);
    file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        abort();
    orders = mmap(NULL, sizeof(*orders), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static bool must_fail(void)
{
    int64_t place;

    if (!orders || (orders->pid != 0 && orders->pid != getpid()))
        return false;
    place = __atomic_fetch_add(&orders->allocations, 1, __ATOMIC_RELAXED) - orders->first_failure;
    if (place < 0 || place >= orders->failures)
        return false;
    errno = ENOMEM;
    return true;
}

/* The next definition is ASan's, where there is one. */
#define UNLESS_FAILING(function, ...)                                                              \
    static __typeof__(function) *next;                                                             \
    if (!next)                                                                                     \
        next = dlsym(RTLD_NEXT, #function);                                                        \
    return must_fail() ? NULL : next(__VA_ARGS__)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

void *malloc(size_t size)
{
    UNLESS_FAILING(malloc, size);
}

void *calloc(size_t count, size_t size)
{
    UNLESS_FAILING(calloc, count, size);
}

void *realloc(void *old, size_t size)
{
    UNLESS_FAILING(realloc, old, size);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    if (orders && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += orders->wall_offset;
    return 0;
}

int gettimeofday(struct timeval *now, void *zone)
{
    struct timespec precise = {0};

    (void)zone;
    clock_gettime(CLOCK_REALTIME, &precise);
    TIMESPEC_TO_TIMEVAL(now, &precise);
    return 0;
}

time_t time(time_t *result)
{
    struct timespec now = {0};

    clock_gettime(CLOCK_REALTIME, &now);
    if (result)
        *result = now.tv_sec;
    return now.tv_sec;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
