#include "fwctl/logs/sandbox_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/instance.h"
#include "fwctl/logs/list.h"

enum {
    INTERVAL_MS = 200,
    RECORDS_PER_LOOK = 1024, /* at the clock */
};

static bool choose(struct sandbox_log *log, const char *path, const char *id, struct error *error)
{
    snprintf(log->id, sizeof(log->id), "%s", id);
    log->path = strdup(path);
    return log->path || error_no_memory(error);
}

static bool choose_sandbox(struct sandbox_log *log, const char *path, const char *id,
                           struct error *error)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return error_errno(error, "cannot read the log of %s, %s", id, path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "the log of %s went to a pipe or a device; name a copy of it", id);
    return choose(log, path, id, error);
}

/* The one with that id, else the latest with that name. A log that cannot be read may be it. */
static bool search(struct log_list *list, const char *which, const struct log_entry **found,
                   struct error *error)
{
    *found = which ? log_list_find(list, which) : NULL;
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
    return access(path, F_OK) == 0 || !path_is_absent(errno);
}

static bool choose_file(const char *path, struct sandbox_log *log, struct error *error)
{
    CLEANUP(instances_free) struct instances instances = {0};
    struct error ignored;

    log->is_live = instances_list(&instances, path, &ignored) && instances.count > 0;
    return choose(log, path, "", error);
}

static bool choose_ended(const char *which, struct sandbox_log *log, struct error *error)
{
    CLEANUP(log_list_free) struct log_list list = {0};
    const struct log_entry *entry = NULL;
    bool is_listed = log_list_load(&list, error) && search(&list, which, &entry, error);

    if (entry)
        return (entry->is_only_rotated ? choose : choose_sandbox)(log, entry->path, entry->id,
                                                                  error);
    /* With no state folder there is no sandbox that a file could be mistaken for. */
    if (which && (is_listed || (!list.folder && !folder_may_recover(error))) && may_exist(which))
        return choose_file(which, log, error);
    if (!is_listed)
        return false;
    if (!which)
        return error_set(error, "no sandbox of yours has left a log");
    return error_set(error,
                     "\"%s\" is not a file, nor the name or id of a sandbox of yours; "
                     "`fwctl status --all` lists them",
                     which);
}

static bool choose_instance(const struct instance *instance, struct sandbox_log *log,
                            struct error *error)
{
    log->is_live = true;
    if (!instance->facts)
        return choose_ended(instance->id, log, error);
    if (strcmp(instance_fact(instance, "log"), "-") == 0)
        return error_set(error, "the log of %s goes to its standard output; name a copy of it",
                         instance->id);
    return choose_sandbox(log, instance_fact(instance, "log"), instance->id, error);
}

/* In a project that has a dev container: its latest sandbox, if no live one is its own. */
static bool choose_projects(const struct instances *instances, struct sandbox_log *log,
                            struct error *error)
{
    CLEANUP(log_list_free) struct log_list list = {0};
    AUTO_FREE char *project = instances_find_project();

    for (size_t i = 0; project && i < instances->count; i++)
        if (path_is_within(instance_fact(&instances->items[i], "workspace"), project))
            return true;
    if (!project)
        return true;
    if (!log_list_load(&list, error))
        return false;
    for (size_t i = list.count; i-- > 0;) {
        CLEANUP(summary_free) struct summary summary = {0};
        struct log_entry *entry = list.by_age[i];

        if (!summary_read(&list, entry, SUMMARY_START, &summary, error))
            return error_advise(error, "that may be the sandbox meant, so give an id or a ./FILE");
        if (path_is_within(json_string_value(json_object_get(summary.start, "workspace")) ?: "",
                           project))
            return choose(log, entry->path, entry->id, error);
    }
    return true;
}

/* Names and ids come before files, since a workload can leave a file of any name. */
bool sandbox_log_find(const char *which, struct sandbox_log *log, struct error *error)
{
    CLEANUP(instances_free) struct instances instances = {0};
    const struct instance *instance;

    *log = (struct sandbox_log){0};
    if (which && strchr(which, '/') && may_exist(which))
        return choose_file(which, log, error);
    if (!instances_list_meant(&instances, which, error) && !which)
        return false;
    if (!which && !choose_projects(&instances, log, error))
        return false;
    if (log->path)
        return true;
    if (instances.count == 0 || (which && strcmp(which, instances.items[0].id) != 0 &&
                                 strcmp(which, instance_fact(&instances.items[0], "name")) != 0))
        return choose_ended(which, log, error);
    instance = instances_only(&instances, which, error);
    return instance && choose_instance(instance, log, error);
}

bool sandbox_log_advise_ended(const char *which, struct error *error)
{
    struct sandbox_log log = {0};
    bool has_ended =
        which && sandbox_log_find(which, &log, &(struct error){0}) && log.id[0] && !log.is_live;

    if (has_ended)
        error_advise(error, "it has ended, and `fwctl log %s` shows how", log.id);
    sandbox_log_free(&log);
    return has_ended;
}

void sandbox_log_free(struct sandbox_log *log)
{
    free(STEAL(log->path));
}

bool sandbox_log_is_live(const struct sandbox_log *log, bool *is_live, struct error *error)
{
    CLEANUP(instances_free) struct instances instances = {0};
    struct error ignored; /* the lock tells too */

    *is_live = instances_list(&instances, log->id[0] ? log->id : log->path, &ignored) &&
               instances.count > 0;
    return *is_live || log_is_locked(log->path, is_live, error);
}

bool log_is_locked(const char *path, bool *is_locked, struct error *error)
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
    return *is_locked || (fd < 0 ? path_is_absent(errno) : audit_file_lacks_locks(errno)) ||
           error_errno(error, "cannot tell whether a sandbox is writing %s", path);
}

bool sandbox_log_owns(const struct sandbox_log *log, const struct record *record)
{
    return record_is_object(record) &&
           (!log->id[0] || strcmp(record_text(record, "sandbox"), log->id) == 0);
}

struct progress progress_begin(void)
{
    return (struct progress){.is_wanted = isatty(STDERR_FILENO), .due = clock_now() + INTERVAL_MS};
}

void progress_step(struct progress *progress, const struct reader *reader)
{
    if (!progress->is_wanted || ++progress->records % RECORDS_PER_LOOK != 0 ||
        clock_now() < progress->due)
        return;
    fprintf(stderr, "\rfwctl: reading the log: %u%%, %" PRIu64 " records", reader_percent(reader),
            progress->records);
    progress->is_shown = true;
    progress->due = clock_now() + INTERVAL_MS;
}

void progress_wipe(struct progress *progress)
{
    if (progress->is_shown)
        fputs("\r\033[K", stderr);
    progress->is_shown = false;
    progress->due = clock_now() + INTERVAL_MS;
}

void progress_end(struct progress *progress)
{
    progress_wipe(progress);
    progress->is_wanted = false;
}

bool sandbox_log_read(const struct sandbox_log *log,
                      bool (*visit)(void *context, const struct record *, struct error *),
                      void *context, uint64_t *bad_lines, struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = reader_open(log->path, error);
    CLEANUP(progress_end) struct progress progress = progress_begin();
    enum reading reading = READING_FAILED;
    struct record record;

    while (reader && (reading = reader_next(reader, &record, error)) == READING_RECORD) {
        progress_step(&progress, reader);
        *bad_lines += !record_is_object(&record);
        if (sandbox_log_owns(log, &record) && !visit(context, &record, error))
            return false;
    }
    return reading == READING_END;
}

/* A user who has never run a sandbox has no key, and that is no error. */
static bool load_key(const char *path, struct log_check *check, struct error *error)
{
    AUTO_FREE char *own = path ? NULL : folder_in_state("keys/" SEAL_PUBLIC_FILE, error);

    if (!path && !own)
        return !folder_may_recover(error);
    check->has_key = seal_key_read(path ?: own, &check->key, error);
    return check->has_key || (!path && error->code == ENOENT);
}

bool sandbox_log_verify(const struct sandbox_log *log, const char *key_path,
                        struct log_check *check,
                        bool (*visit)(void *context, const struct record *, struct error *),
                        void *context, struct error *error)
{
    CLEANUP(progress_end) struct progress progress = progress_begin();
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct verifier *verifier = &check->verifier;
    enum reading reading = READING_FAILED;
    struct record record;

    if (!load_key(key_path, check, error))
        return false;
    verifier_init(verifier, check->has_key ? &check->key : NULL, log->id);
    reader = reader_open(log->path, error);
    while (reader && (reading = reader_next(reader, &record, error)) == READING_RECORD) {
        progress_step(&progress, reader);
        if (!verifier_add(verifier, &record, error) ||
            (visit && sandbox_log_owns(log, &record) && !visit(context, &record, error)))
            return false;
        if (!visit && verifier->outcome == VERIFY_BROKEN)
            break;
    }
    if (reading == READING_FAILED)
        return false;
    if (reader_fragment(reader, &record))
        verifier_add_fragment(verifier, &record);
    return verifier_finish(verifier, error);
}

void log_check_free(struct log_check *check)
{
    verifier_free(&check->verifier);
}
