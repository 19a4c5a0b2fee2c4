/* A journal is records, "KEY VALUE" and a NUL each, and last the plan for git. */
#include "fwctl/changes/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"

#define FIRST_KEY "fwctl-journal-1"

enum {
    BLOCK_SIZE = 1 << 16
};

static const char *const phase_names[] = {"staging", "staged", "done"};

bool version_read(const char *path, struct version *version)
{
    struct stat status;

    *version = (struct version){0};
    if (!tree_stat(AT_FDCWD, path, &status))
        return path_is_absent(errno);
    *version = (struct version){.mode = status.st_mode,
                                .uid = status.st_uid,
                                .gid = status.st_gid,
                                .size = (uint64_t)status.st_size,
                                .stamp = kept_stamp(&status)};
    return (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) ||
           tree_digest(AT_FDCWD, path, &version->digest);
}

bool version_same(const struct version *a, const struct version *b)
{
    return (S_ISDIR(a->mode) && S_ISDIR(b->mode)) ||
           (a->mode == b->mode && strcmp(a->digest.text, b->digest.text) == 0);
}

struct journal journal_make(struct kept *kept)
{
    return (struct journal){.kept = kept, .folder = -1, .refs = buffer_make(INT32_MAX)};
}

void journal_free(struct journal *journal)
{
    for (size_t i = 0; i < journal->count; i++) {
        struct step *step = &journal->steps[i];

        if (step->texts) {
            buffer_free(&step->texts[0]);
            buffer_free(&step->texts[1]);
        }
        free(step->texts);
        free(step->base_from);
        free(step->base_to);
        free(step->path);
    }
    free(journal->steps);
    buffer_free(&journal->refs);
    strings_free(&journal->ref_names);
    fd_close(&journal->folder);
    *journal = journal_make(journal->kept);
}

struct step *journal_add(struct journal *journal, const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    struct step *step = copy ? ARRAY_PUSH(journal->steps, journal->count) : NULL;

    if (step)
        step->path = STEAL(copy);
    return step;
}

static int compare_with_step(const void *path, const void *step)
{
    return strcmp(path, ((const struct step *)step)->path);
}

struct step *journal_find(const struct journal *journal, size_t count, const char *path)
{
    return count ? bsearch(path, journal->steps, count, sizeof(struct step), compare_with_step)
                 : NULL;
}

struct journal_name journal_undo_folder(uint64_t level)
{
    struct journal_name name;

    snprintf(name.text, sizeof(name.text), "undo-%" PRIu64, level);
    return name;
}

uint64_t journal_levels(const struct kept *kept)
{
    uint64_t count = 0;

    while (faccessat(kept->folder, journal_undo_folder(count + 1).text, F_OK, 0) == 0)
        count++;
    return count;
}

struct shown journal_describe(const struct journal *journal)
{
    size_t files = 0, folders = 0;
    struct shown shown;

    for (size_t i = 0; i < journal->count; i++) {
        const struct step *step = &journal->steps[i];

        if (step_changes_anything(step))
            ++*(version_is_file(&step->from) || version_is_file(&step->to) ? &files : &folders);
    }
    snprintf(shown.text, sizeof(shown.text), "%zu %s%s%s", files ?: folders,
             files || !folders ? "file" : "folder", (files ?: folders) == 1 ? "" : "s",
             buffer_length(&journal->refs) > 0 ? " and the changes in git" : "");
    return shown;
}

static void format_version(struct buffer *text, const char *key, const struct version *version)
{
    if (version)
        buffer_printf(text, "%s %x %x %x %" PRIx64 " %" PRIx64 " %s%c", key, version->mode,
                      version->uid, version->gid, version->size, version->stamp,
                      version->digest.text, '\0');
}

static bool flush(int fd, struct buffer *text)
{
    bool is_written = !text->failed && fd_write_all(fd, buffer_view(text));

    buffer_truncate(text, 0);
    return is_written;
}

static bool write_journal(const struct journal *journal, int fd)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);

    buffer_printf(&text, FIRST_KEY " %" PRIx64 " %" PRIx64 " %d %d %s%c", journal->token,
                  journal->level, journal->is_undo, journal->is_forced, journal->hash.text, '\0');
    for (size_t i = 0; i < journal->ref_names.count; i++)
        buffer_printf(&text, "ref %s%c", journal->ref_names.items[i], '\0');
    for (size_t i = 0; i < journal->count; i++) {
        const struct step *step = &journal->steps[i];

        buffer_printf(&text, "step %x %x %s%c", step->flags, step->origin, step->path, '\0');
        format_version(&text, "from", &step->from);
        format_version(&text, "to", &step->to);
        format_version(&text, "base-from", step->base_from);
        format_version(&text, "base-to", step->base_to);
        if (buffer_length(&text) >= BLOCK_SIZE && !flush(fd, &text))
            return false;
    }
    buffer_printf(&text, "refs %zx %c", buffer_length(&journal->refs), '\0');
    return flush(fd, &text) && fd_write_all(fd, buffer_view(&journal->refs)) && fsync(fd) == 0;
}

static bool fail_to_write(const struct journal *journal, struct error *error)
{
    return error_errno(error, "cannot write the journal in %s", journal->kept->path);
}

bool journal_save(struct journal *journal, struct error *error)
{
    const struct kept *kept = journal->kept;
    AUTO_CLOSE int fd = -1;

    if (mkdirat(kept->folder, JOURNAL_OPEN_FOLDER, 0700) == 0)
        journal->folder = tree_open(kept->folder, JOURNAL_OPEN_FOLDER);
    if (journal->folder >= 0)
        fd = openat(journal->folder, "draft", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    journal->phase = JOURNAL_STAGING;
    return (fd >= 0 && write_journal(journal, fd) &&
            renameat(journal->folder, "draft", journal->folder, phase_names[journal->phase]) == 0 &&
            fsync(journal->folder) == 0 && fsync(kept->folder) == 0) ||
           fail_to_write(journal, error);
}

bool journal_advance(struct journal *journal, enum journal_phase phase, struct error *error)
{
    if (renameat(journal->folder, phase_names[journal->phase], journal->folder,
                 phase_names[phase]) < 0)
        return fail_to_write(journal, error);
    journal->phase = phase;
    return fsync(journal->folder) == 0 || fail_to_write(journal, error);
}

static bool take_numbers(struct cursor *record, uint64_t *numbers, size_t count)
{
    struct cursor word;

    for (size_t i = 0; i < count; i++)
        if (!cursor_take_until(record, ' ', &word) ||
            !cursor_to_number(word, 16, UINT64_MAX, &numbers[i]))
            return false;
    return true;
}

static bool parse_version(struct cursor record, struct version *version)
{
    uint64_t numbers[5];

    if (!version || !take_numbers(&record, numbers, ARRAY_SIZE(numbers)))
        return false;
    *version = (struct version){.mode = (mode_t)numbers[0],
                                .uid = (uid_t)numbers[1],
                                .gid = (gid_t)numbers[2],
                                .size = numbers[3],
                                .stamp = numbers[4]};
    return cursor_to_string(record, version->digest.text, sizeof(version->digest.text));
}

static bool parse_record(struct journal *journal, struct cursor record)
{
    struct step *step = journal->count ? &journal->steps[journal->count - 1] : NULL;
    char path[PATH_MAX];
    uint64_t numbers[2];

    if (cursor_skip_prefix(&record, "step ")) {
        if (!take_numbers(&record, numbers, 2) || !cursor_to_string(record, path, sizeof(path)) ||
            path[0] != '/' || !(step = journal_add(journal, path)))
            return false;
        step->flags = (unsigned)numbers[0];
        step->origin = (unsigned)numbers[1];
        return true;
    }
    if (!step)
        return cursor_skip_prefix(&record, "ref ") && strings_add_text(&journal->ref_names, record);
    if (cursor_skip_prefix(&record, "from "))
        return parse_version(record, &step->from);
    if (cursor_skip_prefix(&record, "to "))
        return parse_version(record, &step->to);
    if (!step->base_from && cursor_skip_prefix(&record, "base-from "))
        return parse_version(record, step->base_from = malloc(sizeof(struct version)));
    return !step->base_to && cursor_skip_prefix(&record, "base-to ") &&
           parse_version(record, step->base_to = malloc(sizeof(struct version)));
}

static bool parse(struct journal *journal, struct cursor text)
{
    struct cursor record;
    uint64_t numbers[4];

    if (!cursor_take_until(&text, '\0', &record) || !cursor_skip_prefix(&record, FIRST_KEY " ") ||
        !take_numbers(&record, numbers, ARRAY_SIZE(numbers)) ||
        !cursor_to_string(record, journal->hash.text, sizeof(journal->hash.text)))
        return false;
    journal->token = numbers[0];
    journal->level = numbers[1];
    journal->is_undo = numbers[2];
    journal->is_forced = numbers[3];
    while (cursor_take_until(&text, '\0', &record)) {
        if (cursor_skip_prefix(&record, "refs ")) {
            buffer_append_cursor(&journal->refs, text);
            return take_numbers(&record, numbers, 1) && numbers[0] == buffer_length(&journal->refs);
        }
        if (!parse_record(journal, record))
            break;
    }
    return false;
}

bool journal_load(struct journal *journal, const char *folder, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);
    const char *path = journal->kept->path;

    journal->folder = tree_open(journal->kept->folder, folder);
    for (size_t i = 0; journal->folder >= 0 && i < ARRAY_SIZE(phase_names); i++) {
        journal->phase = (enum journal_phase)i;
        if (tree_read(journal->folder, phase_names[i], &text))
            return parse(journal, buffer_view(&text)) ||
                   error_set(error, "the journal in %s/%s is damaged, or from a later fwctl", path,
                             folder);
        if (errno != ENOENT)
            break;
    }
    return error_errno(error, "cannot read the journal in %s/%s", path, folder);
}

bool journal_remove(const struct kept *kept, const char *folder, struct error *error)
{
    AUTO_CLOSE int fd = tree_open(kept->folder, folder);

    for (size_t i = 0; fd >= 0 && i < ARRAY_SIZE(phase_names); i++)
        if (unlinkat(fd, phase_names[i], 0) == 0 ? fsync(fd) < 0 : errno != ENOENT)
            return error_errno(error, "cannot remove the journal in %s/%s", kept->path, folder);
    return tree_remove(kept->folder, folder, NULL, error) || error_wrap(error, "%s", kept->path);
}
