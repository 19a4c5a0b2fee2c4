#include "fwctl/changes/record.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "audit/read/reader.h"
#include "audit/seal.h"
#include "base/folders.h"
#include "fwctl/say.h"

enum {
    LIST_BYTES_MAX = 16 << 10,
    RECORD_BYTES_MAX = 3 * LIST_BYTES_MAX + 4096, /* with its seal */
    LOCK_RETRY_MICROSECONDS = 10000,
    LOCK_TRIES = 150,
};

static const char *const events[] = {
    [RECORD_APPLY] = "apply", [RECORD_UNDO] = "undo", [RECORD_DISCARD] = "discard"};

/* Readers hold the lock for a moment, and so does a supervisor on its way out. */
static bool lock_log(struct recorder *recorder, const char *path, struct error *error)
{
    for (int tries = 1; !audit_file_reopen(&recorder->file, path, &recorder->chain, error);
         tries++) {
        audit_file_close(&recorder->file);
        if (error->code != EWOULDBLOCK)
            return error->code == ENOENT ||
                   error_advise(error, "mend it, or move it away to go on without a record");
        if (tries == LOCK_TRIES)
            return error_set(error,
                             "another sandbox is writing the log %s, where this %s has to be "
                             "recorded; try again once it has ended",
                             path, events[recorder->event]);
        usleep(LOCK_RETRY_MICROSECONDS);
    }
    return true;
}

/* A log with the seals of two keys would verify with neither. */
static bool has_other_key(const char *path, const struct public_key *key)
{
    struct error ignored;
    CLEANUP(reader_close) struct reader *reader = reader_open(path, &ignored);
    struct record first;

    return reader && reader_next(reader, &first, &ignored) == READING_RECORD &&
           record_text(&first, "key_id")[0] && strcmp(record_text(&first, "key_id"), key->id) != 0;
}

static bool go_without(struct recorder *recorder, const char *why)
{
    say("this %s is not recorded: the log of %s %s", events[recorder->event], recorder->sandbox,
        why);
    return true;
}

bool recorder_open(struct recorder *recorder, const struct kept *kept, enum record_event event,
                   struct error *error)
{
    const struct audit_file *file = &recorder->file;
    struct public_key key;

    *recorder = (struct recorder){
        .event = event, .sandbox = strdup(kept->id), .file = {.append_fd = -1, .repair_fd = -1}};
    if (!recorder->sandbox)
        return error_no_memory(error);
    if (!kept->log || kept->log[0] != '/' ||
        (stat(kept->log, &recorder->found) == 0 && !S_ISREG(recorder->found.st_mode)))
        return go_without(recorder, "went to a pipe or a device");
    if (!lock_log(recorder, kept->log, error))
        return false;
    if (file->repair_fd < 0 || recorder->chain.seq == 0)
        return go_without(recorder, "is gone");
    recorder->key_folder = folder_in_state("keys", error);
    if (!recorder->key_folder || !seal_key_ensure(recorder->key_folder, &key, error))
        return false;
    if (has_other_key(kept->log, &key))
        return go_without(recorder, "was sealed with a key that you no longer have");
    recorder->has_log = true;
    return event == RECORD_DISCARD ||
           fallocate(file->repair_fd, FALLOC_FL_KEEP_SIZE, lseek(file->repair_fd, 0, SEEK_END),
                     RECORD_BYTES_MAX) == 0 ||
           errno == EOPNOTSUPP ||
           error_errno(error, "cannot make room to record this %s in %s", events[event], kept->log);
}

/* Returns whether all of them fit. */
static bool add_list(struct buffer *json, const char *key, const struct strings *list)
{
    size_t start = buffer_length(json), listed = 0;

    if (!list || list->count == 0)
        return true;
    json_open_array(json, key);
    for (; listed < list->count; listed++) {
        size_t before = buffer_length(json);

        json_add_string(json, NULL, list->items[listed]);
        if (buffer_length(json) - start > LIST_BYTES_MAX) {
            buffer_truncate(json, before);
            break;
        }
    }
    json_close_array(json);
    return listed == list->count;
}

static void describe_taken(const struct taken *taken, struct buffer *json)
{
    bool is_whole;

    if (taken->changes_hash)
        json_add_string(json, "changes_hash", taken->changes_hash);
    json_add_number(json, "path_count", taken->paths ? taken->paths->count : 0);
    if (taken->protected && taken->protected->count > 0)
        json_add_number(json, "protected_count", taken->protected->count);
    if (taken->is_forced)
        json_add_bool(json, "forced", true);
    is_whole = add_list(json, "paths", taken->paths);
    is_whole &= add_list(json, "protected", taken->protected);
    is_whole &= add_list(json, "refs", taken->refs);
    if (!is_whole)
        json_add_bool(json, "truncated", true);
}

bool recorder_write(struct recorder *recorder, const struct taken *taken, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    struct audit_file *file = &recorder->file;
    struct audit_entry entry = {.sandbox = recorder->sandbox,
                                .event = events[recorder->event],
                                .key_folder = recorder->key_folder};
    off_t size;

    if (!recorder->has_log)
        return true;
    describe_taken(taken, &members);
    if (members.failed)
        return error_no_memory(error);
    entry.members = buffer_view(&members);
    size = lseek(file->repair_fd, 0, SEEK_END);
    if (audit_file_append(file, &recorder->chain, &entry, error))
        return fdatasync(file->append_fd) == 0 || error_errno(error, "cannot sync %s", file->path);
    /* With no seal after it, the record would keep the log from ever verifying. */
    if (ftruncate(file->repair_fd, size) < 0)
        return error_advise(error, "part of it may be left in the log");
    return false;
}

/*
 * Truncating gives back the room that was set aside. The time of a sandbox's own log says when it
 * ended: that orders the sandboxes, and decides which one a name means.
 */
void recorder_close(struct recorder *recorder)
{
    const struct audit_file *file = &recorder->file;
    char own[NAME_MAX + 1];

    if (!recorder->sandbox)
        return;
    snprintf(own, sizeof(own), "%s.jsonl", recorder->sandbox);
    if (recorder->has_log && ftruncate(file->repair_fd, lseek(file->repair_fd, 0, SEEK_END)) == 0 &&
        recorder->found.st_nlink > 0 && strcmp(path_name(file->path), own) == 0)
        futimens(file->repair_fd,
                 (struct timespec[]){{.tv_nsec = UTIME_OMIT}, recorder->found.st_mtim});
    audit_file_close(&recorder->file);
    free(recorder->key_folder);
    free(recorder->sandbox);
    *recorder = (struct recorder){0};
}
