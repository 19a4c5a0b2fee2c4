/*
 * A record is trust/HASH, named for the path of the file that was trusted. It has a header line,
 * that path as a JSON string, a line "HASH-OF-PATH HASH-OF-CONTENT" for the file and each that it
 * includes, an empty line, and the effective policy. Paths within the file's folder are relative to
 * it, so that a linked worktree can go by the record of its repository.
 */
#include "fwctl/trusted.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/json.h"
#include "base/path.h"
#include "fwctl/say.h"
#include "policies/load/load.h"

#define HEADER "fwctl-trust-v1\n"

enum {
    RECORD_MAX = 2 * POLICY_TEXT_MAX
};

struct entry_line {
    char text[2 * DIGEST_LENGTH + sizeof("\n \n")]; /* with a newline at each end */
};

/* The folder's links are resolved, and the file's own is not: includes start from where it is
 * named. */
static char *canonical(const char *path)
{
    const char *name = path_name(path);
    AUTO_FREE char *folder = name > path ? strndup(path, (size_t)(name - path)) : strdup(".");
    AUTO_FREE char *real = folder ? realpath(folder, NULL) : NULL;

    return real ? folder_join(real, name) : NULL;
}

static bool entry_for(const char *top, const char *file, const struct digest *content,
                      struct entry_line *line)
{
    AUTO_FREE char *real_top = canonical(top);
    AUTO_FREE char *real = canonical(file);
    size_t shared;

    if (!real_top || !real)
        return false;
    shared = (size_t)(path_name(real_top) - real_top);
    snprintf(
        line->text, sizeof(line->text), "\n%s %s\n",
        digest_bytes(cursor_from_string(real + (strncmp(real, real_top, shared) == 0 ? shared : 0)))
            .text,
        content->text);
    return true;
}

static char *record_path(const char *real_top, struct error *error)
{
    char name[sizeof("trust/") + DIGEST_LENGTH];

    snprintf(name, sizeof(name), "trust/%s", digest_bytes(cursor_from_string(real_top)).text);
    return folder_in_state(name, error);
}

static bool read_line_of(const char *folder, const char *name, struct buffer *text,
                         struct cursor *line)
{
    AUTO_FREE char *path = folder_join(folder, name);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;

    buffer_truncate(text, 0);
    if (fd < 0 || !fd_read_all(fd, text))
        return false;
    *line = cursor_trim(buffer_view(text));
    return true;
}

/* The same file in the main worktree, if this one is linked and its repository says so too. */
static char *in_main_worktree(const char *real_top)
{
    AUTO_BUFFER struct buffer text = buffer_make(PATH_MAX);
    char root[PATH_MAX], git[PATH_MAX], *slash;
    struct cursor line;

    snprintf(root, sizeof(root), "%s", real_top);
    do {
        slash = strrchr(root, '/');
        if (!slash)
            return NULL;
        *slash = '\0';
    } while (!read_line_of(root, ".git", &text, &line));
    if (!cursor_skip_prefix(&line, "gitdir: ") || !cursor_to_string(line, git, sizeof(git)) ||
        !read_line_of(git, "gitdir", &text, &line) || !cursor_skip_suffix(&line, "/.git") ||
        !cursor_equals(line, root) || !(slash = strstr(git, "/.git/worktrees/")) ||
        strstr(slash, "/.."))
        return NULL;
    *slash = '\0';
    return folder_join(git, real_top + strlen(root) + 1);
}

/* `entries` begins and ends with a newline; it is empty if there is no record. */
struct trust_record {
    struct buffer bytes;
    struct cursor entries, text;
};

static void record_free(struct trust_record *record)
{
    buffer_free(&record->bytes);
}

static bool read_record_file(const char *path, struct trust_record *record, struct error *error)
{
    const char *bytes, *start = NULL, *end;

    record->bytes = buffer_make(RECORD_MAX);
    if (!file_read(AT_FDCWD, path, &record->bytes, error))
        return error->code == ENOENT;
    bytes = buffer_string(&record->bytes);
    if (strncmp(bytes, HEADER, strlen(HEADER)) == 0)
        start = strchr(bytes + strlen(HEADER), '\n');
    end = start ? strstr(start, "\n\n") : NULL;
    if (!end)
        return error_set(error, "%s is damaged; `fwctl trust` writes it again", path);
    record->entries = cursor_make(start, (size_t)(end + 1 - start));
    record->text = cursor_from_string(end + 2);
    return true;
}

/* A user who can have no state folder has no records. */
static bool read_record_of(const char *top, struct trust_record *record, struct error *error)
{
    AUTO_FREE char *real_top = canonical(top);
    AUTO_FREE char *path = NULL;

    if (!real_top)
        return path_is_absent(errno) || error_errno(error, "cannot find %s", top);
    path = record_path(real_top, error);
    return (path ? read_record_file(path, record, error) : !folder_may_recover(error)) ||
           error_wrap(error, "the trust record of %s", top);
}

/* Only a worktree that surely has no record of its own, which may revoke, goes by another. */
static bool read_record(const char *top, struct trust_record *record, struct error *error)
{
    AUTO_FREE char *real_top = NULL;
    AUTO_FREE char *shared = NULL;

    if (!read_record_of(top, record, error))
        return false;
    if (record->entries.length == 0 && (real_top = canonical(top)))
        shared = in_main_worktree(real_top);
    return !shared || read_record_of(shared, record, error);
}

static char *find_entry(struct cursor entries, const struct entry_line *line)
{
    return entries.length ? memmem(entries.data, entries.length, line->text, strlen(line->text))
                          : NULL;
}

static bool write_record(const char *top, struct cursor entries, struct cursor text,
                         struct error *error)
{
    AUTO_BUFFER struct buffer record = buffer_make(RECORD_MAX);
    AUTO_FREE char *real_top = canonical(top);
    AUTO_FREE char *path = real_top ? record_path(real_top, error) : NULL;
    AUTO_FREE char *folder = path ? strndup(path, (size_t)(strrchr(path, '/') - path)) : NULL;

    if (!real_top)
        return error_errno(error, "cannot find %s", top);
    if (!path)
        return false;
    buffer_append_string(&record, HEADER);
    json_add_string(&record, NULL, real_top);
    buffer_append_cursor(&record, entries);
    buffer_append_u8(&record, '\n');
    buffer_append_cursor(&record, text);
    if (!folder || record.failed)
        return error_no_memory(error);
    return file_make_folders(folder, 0700, error) &&
           file_replace(path, buffer_view(&record), 0600, error);
}

bool trusted_holds(const struct policy *policy, const char *top)
{
    CLEANUP(record_free) struct trust_record record = {0};
    struct entry_line line;
    struct error error;
    size_t count = 0;

    if (!read_record(top, &record, &error)) {
        say("%s", error.message);
        return false;
    }
    for (size_t i = 0; i < policy->reading_count; i++) {
        const struct policy_reading *reading = &policy->readings[i];

        if (strcmp(reading->top, top) != 0)
            continue;
        if (!entry_for(top, reading->path, &reading->content, &line) ||
            !find_entry(record.entries, &line))
            return false;
        count++;
    }
    return count > 0;
}

bool trusted_record(const struct policy *policy, const char *top, struct error *error)
{
    AUTO_BUFFER struct buffer entries = buffer_make(RECORD_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    struct entry_line line;

    buffer_append_u8(&entries, '\n');
    for (size_t i = 0; i < policy->reading_count; i++) {
        const struct policy_reading *reading = &policy->readings[i];

        if (strcmp(reading->top, top) != 0)
            continue;
        if (!entry_for(top, reading->path, &reading->content, &line))
            return error_errno(error, "cannot find %s", reading->path);
        buffer_append_string(&entries, line.text + 1);
    }
    policy_format(policy, &text);
    if (entries.failed || text.failed)
        return error_no_memory(error);
    return write_record(top, buffer_view(&entries), buffer_view(&text), error);
}

bool trusted_last_text(const char *top, struct buffer *text)
{
    CLEANUP(record_free) struct trust_record record = {0};
    struct error ignored;

    if (!read_record(top, &record, &ignored) || record.entries.length == 0)
        return false;
    buffer_append_cursor(text, record.text);
    return true;
}

bool trusted_is_recorded(const char *top)
{
    CLEANUP(record_free) struct trust_record record = {0};
    struct error error;

    if (read_record_of(top, &record, &error))
        return record.entries.length > 1;
    say("%s", error.message);
    return true;
}

struct policy *trusted_load_alone(const char *top, const char *flag, struct error *error)
{
    struct strings files = {(char *[]){(char *)top, NULL}, !flag};
    struct policy *policy =
        policy_load(&files, &(struct policy_flag){flag, top}, flag != NULL, error);

    if (policy && (policy->has_pipe || policy->reading_count == 0)) {
        error_set(error,
                  "%s is or includes something that is not a regular file, and cannot be trusted",
                  top);
        policy_free(STEAL(policy));
    }
    return policy;
}

bool trusted_renew(const char *top, const char *file, const struct cursor *before,
                   struct cursor after, bool *is_trusted, struct error *error)
{
    CLEANUP(record_free) struct trust_record record = {0};
    struct digest old_content = digest_bytes(before ? *before : after),
                  new_content = digest_bytes(after);
    struct entry_line old_line, new_line;
    struct policy *policy;
    bool is_stored;
    char *place;

    *is_trusted = false;
    if (!entry_for(top, file, &old_content, &old_line) ||
        !entry_for(top, file, &new_content, &new_line))
        return error_errno(error, "cannot find %s", file);
    if (!before)
        record.entries = cursor_from_string(new_line.text);
    else if (!read_record(top, &record, error))
        return false;
    else if ((place = find_entry(record.entries, &old_line)))
        memcpy(place, new_line.text, strlen(new_line.text));
    else
        return true;
    if (!write_record(top, record.entries, record.text, error))
        return false;
    /* An included file may have changed. If none has, this brings the effective policy up to date.
     */
    policy = trusted_load_alone(top, NULL, error);
    *is_trusted = policy && trusted_holds(policy, policy->readings[0].top);
    is_stored = !*is_trusted || trusted_record(policy, policy->readings[0].top, error);
    policy_free(policy);
    return is_stored;
}

bool trusted_revoke(const char *top, struct error *error)
{
    return write_record(top, cursor_from_string("\n"), cursor_make(NULL, 0), error);
}

/* A file that is gone from a folder that is not may have been removed by a workload. */
bool trusted_is_stale(const char *path, bool *is_stale, struct error *error)
{
    CLEANUP(record_free) struct trust_record record = {0};
    AUTO_FREE char *real_top = NULL;
    json_auto_t *top = NULL;

    *is_stale = false;
    if (strlen(path_name(path)) != DIGEST_LENGTH) /* no record, or one being written */
        return true;
    if (!read_record_file(path, &record, error))
        return false;
    if (record.entries.length == 0)
        return true;
    top = json_loads(buffer_string(&record.bytes) + strlen(HEADER),
                     JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
    if (!json_is_string(top))
        return error_set(error, "%s is damaged; remove it", path);
    /* The record does not spell a path that is not UTF-8 as it is. */
    if (strcmp(digest_bytes(cursor_from_string(json_string_value(top))).text, path_name(path)) != 0)
        return true;
    real_top = canonical(json_string_value(top));
    *is_stale = !real_top;
    return real_top || path_is_absent(errno) ||
           error_errno(error, "cannot find %s", json_string_value(top));
}
