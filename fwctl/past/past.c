#include "fwctl/past/past.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/live.h"
#include "fwctl/past/list.h"
#include "fwctl/past/progress.h"

static bool choose(struct past *past, const char *path, const char *id, struct error *error)
{
    struct stat status;

    if (id[0] && stat(path, &status) < 0)
        return error_errno(error, "cannot read the log of %s, %s", id, path);
    if (id[0] && !S_ISREG(status.st_mode))
        return error_set(error, "the log of %s went to a pipe or a device; name a copy of it", id);
    snprintf(past->id, sizeof(past->id), "%s", id);
    past->path = strdup(path);
    return past->path || error_no_memory(error);
}

static bool has_name(const struct past_entry *entry, const char *name)
{
    json_auto_t *start = past_entry_record(entry, "start");
    const char *own = json_string_value(json_object_get(start, "name"));

    return own && strcmp(own, name) == 0;
}

/* The one with that id, else the latest with that name. */
static const struct past_entry *search(const struct past_list *list, const char *which)
{
    for (size_t i = list->count; i-- > 0;)
        if (which ? strcmp(list->items[i].id, which) == 0 : past_entry_is_sandbox(&list->items[i]))
            return &list->items[i];
    for (size_t i = list->count; which && i-- > 0;)
        if (has_name(&list->items[i], which))
            return &list->items[i];
    return NULL;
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
    bool is_listed = past_list_load(&list, error);
    const struct past_entry *entry = is_listed ? search(&list, which) : NULL;

    if (entry)
        return choose(past, entry->path, entry->id, error);
    if (which && access(which, F_OK) == 0)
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
    return choose(past, live_fact(live, "log"), live->id, error);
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
    if (which && strchr(which, '/') && access(which, F_OK) == 0)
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

bool past_is_live(const struct past *past)
{
    CLEANUP(lives_free) struct lives lives = {0};
    struct error ignored;

    return lives_list(&lives, past->id[0] ? past->id : past->path, &ignored) && lives.count > 0;
}

bool past_is_locked(const char *path)
{
    AUTO_CLOSE int fd = -1;
    struct stat status;

    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool past_owns(const struct past *past, const struct record *record)
{
    return record->json && (!past->id[0] || strcmp(record_text(record, "sandbox"), past->id) == 0);
}

bool past_read(const struct past *past,
               bool (*visit)(void *context, const struct record *, struct error *), void *context,
               struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = reader_open(past->path, error);
    CLEANUP(progress_end) struct progress progress = progress_begin();
    enum reading reading = READING_FAILED;
    struct record record;

    while (reader && (reading = reader_find(reader, past->id, &record, error)) == READING_RECORD) {
        progress_step(&progress, reader);
        if (past_owns(past, &record) && !visit(context, &record, error))
            return false;
    }
    return reading == READING_END;
}
