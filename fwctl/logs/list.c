#include "fwctl/logs/list.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/hash.h"
#include "base/path.h"

static bool is_id_byte(uint8_t byte)
{
    return byte_is_digit(byte) || byte_is_letter(byte);
}

/* Adds an entry for the log `name`, or for its rotated file `number`. */
static bool add(struct log_list *list, const char *name, uint64_t number, struct error *error)
{
    struct log_entry entry = {.is_only_rotated = number > 0}, *slot;
    AUTO_FREE char *path = NULL;
    struct rotated_path file;
    struct cursor id = cursor_from_string(name);
    struct stat status;

    if (!cursor_skip_suffix(&id, LOG_SUFFIX) || cursor_at_end(&id) || !cursor_all(id, is_id_byte) ||
        !cursor_to_string(id, entry.id, sizeof(entry.id)))
        return true;
    path = folder_join(list->folder, name);
    if (!path)
        return error_no_memory(error);
    file = rotation_path(path, number);
    if (lstat(file.text, &status) < 0)
        return errno == ENOENT || error_errno(error, "cannot look at %s", file.text);
    entry.is_link = S_ISLNK(status.st_mode) && number == 0;
    if (!S_ISREG(status.st_mode) && !entry.is_link)
        return true;
    slot = ARRAY_PUSH(list->items, list->count);
    if (!slot)
        return error_no_memory(error);
    entry.path = STEAL(path);
    entry.modified = status.st_mtim;
    entry.bytes = (uint64_t)MAX(status.st_size, status.st_blocks * S_BLKSIZE);
    *slot = entry;
    return true;
}

static int by_id(const void *left, const void *right)
{
    return strcmp(((const struct log_entry *)left)->id, ((const struct log_entry *)right)->id);
}

static int compare_ages(const struct log_entry *a, const struct log_entry *b)
{
    if (a->modified.tv_sec != b->modified.tv_sec)
        return a->modified.tv_sec < b->modified.tv_sec ? -1 : 1;
    if (a->modified.tv_nsec != b->modified.tv_nsec)
        return a->modified.tv_nsec < b->modified.tv_nsec ? -1 : 1;
    return by_id(a, b);
}

static int by_age(const void *left, const void *right)
{
    return compare_ages(*(struct log_entry *const *)left, *(struct log_entry *const *)right);
}

/* Among the files of one log, the one that stands for it comes first. */
static int by_id_and_rank(const void *left, const void *right)
{
    const struct log_entry *a = left, *b = right;

    return by_id(a, b) ?: a->is_only_rotated - b->is_only_rotated ?: compare_ages(b, a);
}

static void merge_rotated(struct log_list *list)
{
    size_t last = 0;

    qsort(list->items, list->count, sizeof(*list->items), by_id_and_rank);
    for (size_t i = 1; i < list->count; i++) {
        if (by_id(&list->items[last], &list->items[i]) != 0) {
            list->items[++last] = list->items[i];
        } else {
            list->items[last].bytes += list->items[last].is_link ? 0 : list->items[i].bytes;
            free(list->items[i].path);
        }
    }
    list->count = last + 1;
}

bool log_list_load(struct log_list *list, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};

    list->folder = folder_in_state("logs", error);
    if (!list->folder || !folder_list(list->folder, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (!add(list, names.items[i], 0, error) ||
            !(rotation_add(&list->rotated, names.items[i]) || error_no_memory(error)))
            return false;
    rotation_sort(&list->rotated);
    for (size_t i = 0; i < list->rotated.count; i++)
        if (!add(list, list->rotated.items[i].log, list->rotated.items[i].number, error))
            return false;
    if (list->count == 0)
        return true;
    merge_rotated(list);
    list->by_age = calloc(list->count, sizeof(struct log_entry *));
    if (!list->by_age)
        return error_no_memory(error);
    for (size_t i = 0; i < list->count; i++)
        list->by_age[i] = &list->items[i];
    qsort(list->by_age, list->count, sizeof(struct log_entry *), by_age);
    return true;
}

/* A folder that was listed, with its last slash; or a log that was followed or searched. */
struct visit {
    struct table_entry entry;
    struct rotated_files rotated;
    bool is_done;
    bool is_real; /* `path` is that of a regular file, and has no link in it */
    char path[];
};

static void free_visit(struct table_entry *entry)
{
    struct visit *visit = CONTAINER_OF(entry, struct visit, entry);

    rotation_list_free(&visit->rotated);
    free(visit);
}

void log_list_free(struct log_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].path);
        free(list->items[i].target);
    }
    free(list->items);
    free(list->by_age);
    free(list->folder);
    rotation_list_free(&list->rotated);
    table_free(&list->visited, free_visit);
}

struct log_entry *log_list_find(const struct log_list *list, const char *id)
{
    struct log_entry key;

    if (list->count == 0 || !cursor_to_string(cursor_from_string(id), key.id, sizeof(key.id)))
        return NULL;
    return bsearch(&key, list->items, list->count, sizeof(key), by_id);
}

bool log_entry_is_live(const struct log_entry *entry, const struct instances *instances)
{
    for (size_t i = 0; i < instances->count; i++)
        if (strcmp(instances->items[i].id, entry->id) == 0)
            return true;
    return false;
}

static struct visit *find_visit(struct log_list *list, struct cursor path, struct error *error)
{
    uint64_t hash = hash_bytes(path, 0);
    AUTO_FREE struct visit *visit = NULL;

    for (struct table_entry *at = table_first(&list->visited, hash); at; at = table_next(at))
        if (cursor_equals(path, CONTAINER_OF(at, struct visit, entry)->path))
            return CONTAINER_OF(at, struct visit, entry);
    visit = calloc(1, sizeof(*visit) + path.length + 1);
    if (visit && cursor_to_string(path, visit->path, path.length + 1) &&
        table_insert(&list->visited, &visit->entry, hash))
        return STEAL(visit);
    error_no_memory(error);
    return NULL;
}

/* Takes the members that every record starts with, up to the name of its event. */
static bool take_head(struct cursor *line, struct cursor *id)
{
    static const char key[] = "\"sandbox\":\"";
    const uint8_t *found = line->length ? memmem(line->data, line->length, key, strlen(key)) : NULL;

    return found && cursor_skip(line, (size_t)(found - line->data) + strlen(key)) &&
           cursor_take_until(line, '"', id) && cursor_skip_prefix(line, ",\"event\":\"");
}

/* Leaves `target` NULL if the link leads to no file. Reading a pipe would take somebody's records.
 */
static bool follow(struct log_list *list, struct log_entry *entry, struct error *error)
{
    char text[PATH_MAX];
    struct visit *visit;
    struct stat status;
    ssize_t length;

    if (entry->target)
        return true;
    length = readlink(entry->path, text, sizeof(text));
    if (length < 0)
        return errno == ENOENT || error_errno(error, "cannot read %s", entry->path);
    visit = find_visit(list, cursor_make(text, (size_t)length), error);
    if (!visit)
        return false;
    if (visit->is_real)
        return (entry->target = strdup(visit->path)) || error_no_memory(error);
    if (stat(entry->path, &status) < 0 ||
        (S_ISREG(status.st_mode) && !(entry->target = realpath(entry->path, NULL))))
        return path_is_absent(errno) || error_errno(error, "cannot read %s", entry->path);
    visit->is_real = entry->target && strcmp(entry->target, visit->path) == 0;
    return true;
}

/* Gives a position to each entry that links to `path`. */
static bool search(struct log_list *list, const char *path, const struct rotated_files *rotated,
                   struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = reader_open_listed(path, rotated, NULL, error);
    enum reading reading = READING_FAILED;
    char last[sizeof(list->items->id)] = "";
    struct record record;

    while (reader && (reading = reader_next_line(reader, &record, error)) == READING_RECORD) {
        struct log_entry *entry;
        struct cursor id;

        if (!take_head(&record.line, &id) || cursor_equals(id, last) ||
            !cursor_to_string(id, last, sizeof(last)))
            continue;
        entry = log_list_find(list, last);
        if (!entry || !entry->is_link || entry->has_position)
            continue;
        if (!follow(list, entry, error))
            return false;
        entry->has_position = entry->target && strcmp(entry->target, path) == 0;
        entry->position = record.position;
    }
    return reading == READING_END;
}

/* Leaves `*reader` NULL if the sandbox has no record there. */
static bool open_link(struct log_list *list, struct log_entry *entry, struct reader **reader,
                      struct error *error)
{
    struct visit *folder, *log;
    const char *path;

    if (!follow(list, entry, error))
        return false;
    path = entry->target;
    if (!path)
        return true;
    folder = find_visit(list, cursor_make(path, (size_t)(path_name(path) - path)), error);
    log = folder ? find_visit(list, cursor_from_string(path), error) : NULL;
    if (!log || (!folder->is_done && !rotation_list(path, &folder->rotated, error)))
        return false;
    folder->is_done = true;
    if (!log->is_done && !search(list, path, &folder->rotated, error))
        return false;
    log->is_done = true;
    return !entry->has_position ||
           (*reader = reader_open_listed(path, &folder->rotated, &entry->position, error));
}

/* Takes an object's next member, up to the comma or brace that follows it. */
static bool take_member(struct cursor *object, struct cursor *member)
{
    bool is_in_string = false;
    size_t depth = 0;

    *member = *object;
    for (uint8_t byte; cursor_take_u8(object, &byte);) {
        if (byte == '\\') {
            cursor_skip(object, 1);
        } else if (byte == '"' || is_in_string) {
            is_in_string ^= byte == '"';
        } else if (depth == 0 && (byte == ',' || byte == '}')) {
            member->length -= object->length + 1;
            return true;
        } else {
            depth += byte == '{' || byte == '[';
            depth -= byte == '}' || byte == ']';
        }
    }
    return false;
}

/* Most of a `start` or an `end` is its boundaries, and parsing them would be most of the work. */
static bool parse_in_part(struct reader *reader, struct record *record, struct error *error)
{
    static const char *const keys[] = {
        "\"time\":",      "\"name\":",   "\"placement\":", "\"command\":",
        "\"workspace\":", "\"totals\":", "\"exit_code\":"};
    AUTO_BUFFER struct buffer kept = buffer_make(record->line.length + 2);
    struct cursor rest = record->line, member;

    buffer_append_cursor(&kept, cursor_take_up_to(&rest, 1));
    while (take_member(&rest, &member)) {
        for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
            if (!cursor_skip_prefix(&(struct cursor){member.data, member.length}, keys[i]))
                continue;
            buffer_append_string(&kept, buffer_length(&kept) > 1 ? "," : "");
            buffer_append_cursor(&kept, member);
        }
    }
    buffer_append_u8(&kept, '}');
    record->line = buffer_view(&kept);
    return kept.failed ? error_no_memory(error) : reader_parse(reader, record, error);
}

/* `event` is the rest of the line from the event's name on. Takes what it finds out of `*parts`. */
static bool take_record(struct reader *reader, struct record *record, struct cursor event,
                        unsigned *parts, struct summary *summary, struct error *error)
{
    bool is_end = cursor_skip_prefix(&event, "end\"");
    bool is_start = !is_end && cursor_skip_prefix(&event, "start\"");
    unsigned part = is_end ? SUMMARY_END : SUMMARY_START;

    if (!(*parts & part) || (!is_end && !is_start && !cursor_skip_prefix(&event, "rotate\"")))
        return true;
    if (!parse_in_part(reader, record, error))
        return false;
    if (!record->json)
        return true;
    if (is_end || is_start || record_text(record, "name")[0])
        *parts &= ~part;
    if (is_end || is_start)
        *(is_end ? &summary->end : &summary->start) = json_incref((json_t *)record->json);
    if (!is_end)
        snprintf(summary->name, sizeof(summary->name), "%s", record_text(record, "name"));
    return true;
}

static bool is_blank(const struct reader *reader)
{
    static const char first[] = "{\"v\":1,\"seq\":";
    struct record rest;
    struct cursor text;

    if (!reader_fragment(reader, &rest))
        return true;
    text = chain_trim_nuls(rest.line);
    return memcmp(text.data, first, MIN(text.length, strlen(first))) == 0;
}

/* A sandbox has the log to itself while it lives, so its records stand together. */
bool summary_read(struct log_list *list, struct log_entry *entry, unsigned parts,
                  struct summary *summary, struct error *error)
{
    CLEANUP(reader_close) struct reader *reader = NULL;
    bool has_lines = false, has_own = false;
    struct record record;
    enum reading reading;

    summary->is_sandbox = entry->is_link;
    if (entry->is_link && parts == 0)
        return true;
    if (entry->is_link ? !open_link(list, entry, &reader, error)
                       : !(reader = reader_open_listed(entry->path, &list->rotated, NULL, error)))
        return false;
    if (!reader)
        return true;
    while ((reading = reader_next_line(reader, &record, error)) == READING_RECORD) {
        struct cursor rest = record.line, id;

        has_lines = true;
        if (take_head(&rest, &id) && (has_own || cursor_equals(id, entry->id))) {
            if (!cursor_equals(id, entry->id))
                return true;
            summary->is_sandbox = has_own = true;
            if (!take_record(reader, &record, rest, &parts, summary, error))
                return false;
        }
        if (parts == SUMMARY_FIRST_LINE || (has_own && parts == 0))
            return true;
    }
    summary->is_blank = !has_lines && is_blank(reader);
    return reading == READING_END;
}

void summary_free(struct summary *summary)
{
    json_decref(summary->start);
    json_decref(summary->end);
}
