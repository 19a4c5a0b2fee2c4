#include "fwctl/logs/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/instance.h"
#include "fwctl/logs/progress.h"
#include "fwctl/logs/summary.h"

static bool choose(struct past *past, const char *path, const char *id, struct error *error)
{
    snprintf(past->id, sizeof(past->id), "%s", id);
    past->path = strdup(path);
    return past->path || error_no_memory(error);
}

static bool choose_sandbox(struct past *past, const char *path, const char *id, struct error *error)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return error_errno(error, "cannot read the log of %s, %s", id, path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "the log of %s went to a pipe or a device; name a copy of it", id);
    return choose(past, path, id, error);
}

/* The one with that id, else the latest with that name. A log that cannot be read may be it. */
static bool search(struct past_list *list, const char *which, const struct past_entry **found,
                   struct error *error)
{
    *found = which ? past_list_find(list, which) : NULL;
    for (size_t i = list->count; !*found && i-- > 0;) {
        CLEANUP(summary_free) struct summary summary = {0};

        if (!summary_read(list, list->by_age[i], which ? SUMMARY_START : 0, &summary, error))
            return error_advise(error, "that may be the sandbox meant, so give an id or a ./FILE");
        if (which ? which[0] && strcmp(summary.name, which) == 0 : summary.is_sandbox)
            *found = list->by_age[i];
    }
    return true;
}

/* If it cannot be told, opening the file says why. */
static bool may_exist(const char *path)
{
    return access(path, F_OK) == 0 || !folder_lacks(errno);
}

static bool choose_file(const char *path, struct past *past, struct error *error)
{
    CLEANUP(lives_free) struct lives lives = {0};
    struct error ignored;

    past->is_live = lives_list(&lives, path, &ignored) && lives.count > 0;
    return choose(past, path, "", error);
}

static bool choose_ended(const char *which, struct past *past, struct error *error)
{
    CLEANUP(past_list_free) struct past_list list = {0};
    const struct past_entry *entry = NULL;
    bool is_listed = past_list_load(&list, error) && search(&list, which, &entry, error);

    if (entry)
        return (entry->is_only_rotated ? choose : choose_sandbox)(past, entry->path, entry->id,
                                                                  error);
    /* With no state folder there is no sandbox that a file could be mistaken for. */
    if (which && (is_listed || (!list.folder && !folder_may_recover(error))) && may_exist(which))
        return choose_file(which, past, error);
    if (!is_listed)
        return false;
    if (!which)
        return error_set(error, "no sandbox of yours has left a log");
    return error_set(error,
                     "\"%s\" is not a file, nor the name or id of a sandbox of yours; "
                     "`fwctl status --all` lists them",
                     which);
}

static bool choose_live(const struct live *live, struct past *past, struct error *error)
{
    past->is_live = true;
    if (!live->facts)
        return choose_ended(live->id, past, error);
    if (strcmp(live_fact(live, "log"), "-") == 0)
        return error_set(error, "the log of %s goes to its standard output; name a copy of it",
                         live->id);
    return choose_sandbox(past, live_fact(live, "log"), live->id, error);
}

static bool is_called(const struct live *live, const char *which)
{
    return !which || strcmp(which, live->id) == 0 || strcmp(which, live_fact(live, "name")) == 0;
}

/* Names and ids come before files, since a workload can leave a file of any name. */
bool past_find(const char *which, struct past *past, struct error *error)
{
    CLEANUP(lives_free) struct lives lives = {0};
    const struct live *live;

    *past = (struct past){0};
    if (which && strchr(which, '/') && may_exist(which))
        return choose_file(which, past, error);
    if (!lives_list(&lives, which, error) && !which)
        return false;
    if (lives.count == 0 || !is_called(&lives.items[0], which))
        return choose_ended(which, past, error);
    live = lives_only(&lives, which, error);
    return live && choose_live(live, past, error);
}

void past_free(struct past *past)
{
    free(STEAL(past->path));
}

bool past_is_live(const struct past *past, bool *is_live, struct error *error)
{
    CLEANUP(lives_free) struct lives lives = {0};
    struct error ignored; /* the lock tells too */

    *is_live = lives_list(&lives, past->id[0] ? past->id : past->path, &ignored) && lives.count > 0;
    return *is_live || past_is_locked(past->path, is_live, error);
}

bool past_is_locked(const char *path, bool *is_locked, struct error *error)
{
    AUTO_CLOSE int fd = -1;
    struct stat status;

    *is_locked = false;
    if (stat(path, &status) == 0 &&
        (!S_ISREG(status.st_mode) ||
         ((fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) >= 0 &&
          flock(fd, LOCK_SH | LOCK_NB) == 0)))
        return true;
    *is_locked = errno == EWOULDBLOCK;
    return *is_locked || (fd < 0 ? folder_lacks(errno) : audit_file_lacks_locks(errno)) ||
           error_errno(error, "cannot tell whether a sandbox is writing %s", path);
}

bool past_owns(const struct past *past, const struct record *record)
{
    return record->json && (!past->id[0] || strcmp(record_text(record, "sandbox"), past->id) == 0);
}

bool past_read(const struct past *past,
               bool (*visit)(void *context, const struct record *, struct error *), void *context,
               uint64_t *bad_lines, struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = reader_open(past->path, error);
    CLEANUP(progress_end) struct progress progress = progress_begin();
    enum reading reading = READING_FAILED;
    struct record record;

    while (reader && (reading = reader_next(reader, &record, error)) == READING_RECORD) {
        progress_step(&progress, reader);
        *bad_lines += !record.json;
        if (past_owns(past, &record) && !visit(context, &record, error))
            return false;
    }
    return reading == READING_END;
}
