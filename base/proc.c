#include "base/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    FORKED_NO_EXEC = 0x40 /* the kernel's PF_FORKNOEXEC, which ps(1) shows too */
};

bool proc_status_field(struct cursor status, const char *name, unsigned base, uint64_t *value)
{
    struct cursor line, word;

    while (cursor_take_field(&status, '\n', &line))
        if (cursor_skip_prefix(&line, name) && cursor_skip_prefix(&line, ":"))
            return cursor_take_word(&line, &word) &&
                   cursor_to_number(word, base, UINT64_MAX, value);
    return false;
}

/* "PID (NAME) STATE PARENT GROUP SESSION TTY JOB FLAGS ...", where only NAME can hold a
 * parenthesis. */
bool proc_stat_read(pid_t pid, struct proc_stat *process)
{
    char path[32], text[256];
    struct cursor rest, words[7];
    AUTO_CLOSE int fd = -1;
    uint64_t parent, session, flags;
    ssize_t length;

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (length = read(fd, text, sizeof(text))) < 0)
        return false;
    rest = cursor_make(text, (size_t)length);
    while (cursor_take_until(&rest, ')', &words[0]))
        continue;
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (!cursor_take_word(&rest, &words[i]))
            return false;
    if (!cursor_to_number(words[1], 10, INT_MAX, &parent) ||
        !cursor_to_number(words[3], 10, INT_MAX, &session) ||
        !cursor_to_number(words[6], 10, UINT32_MAX, &flags))
        return false;
    *process = (struct proc_stat){(pid_t)parent, (pid_t)session, !(flags & FORKED_NO_EXEC)};
    return true;
}

struct proc_listing proc_listing_open(const char *path)
{
    return (struct proc_listing){.fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
}

const char *proc_listing_next(struct proc_listing *listing, int *number)
{
    for (;;) {
        const struct dirent64 *entry;
        uint64_t value;

        if (listing->at == listing->length) {
            ssize_t count = getdents64(listing->fd, listing->entries, sizeof(listing->entries));

            if (count <= 0)
                return NULL;
            listing->at = 0;
            listing->length = (size_t)count;
        }
        entry = (const void *)(listing->entries + listing->at);
        listing->at += entry->d_reclen;
        if (cursor_to_number(cursor_from_string(entry->d_name), 10, INT_MAX, &value)) {
            *number = (int)value;
            return entry->d_name;
        }
    }
}

void proc_listing_close(struct proc_listing *listing)
{
    fd_close(&listing->fd);
}

static char *arguments;
static size_t arguments_size;

/* The kernel lays them end to end. */
void proc_remember_arguments(int argc, char **argv)
{
    arguments = argv[0];
    for (int i = 0; i < argc; i++)
        arguments_size += strlen(argv[i]) + 1;
}

bool proc_rename(const char *name)
{
    if (arguments_size > 0) {
        memset(arguments, 0, arguments_size);
        snprintf(arguments, arguments_size, "%s", name);
    }
    return prctl(PR_SET_NAME, name) == 0;
}
