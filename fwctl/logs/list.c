#include "fwctl/logs/list.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/folders.h"
#include "fwctl/logs/summary.h"

static bool is_id_byte(uint8_t byte)
{
    return byte_is_digit(byte) || byte_is_letter(byte);
}

static bool read_id(const char *name, struct logs_entry *entry)
{
    struct cursor id = cursor_from_string(name);

    return cursor_skip_suffix(&id, LOGS_SUFFIX) && !cursor_at_end(&id) &&
           cursor_all(id, is_id_byte) && cursor_to_string(id, entry->id, sizeof(entry->id));
}

/* Adds an entry for the log `name`, or for its rotated file `number`. */
static bool add(struct logs_list *list, const char *name, uint64_t number, struct error *error)
{
    struct logs_entry entry = {.is_only_rotated = number > 0}, *slot;
    AUTO_FREE char *path = NULL;
    struct rotated_path file;
    struct stat status;

    if (!read_id(name, &entry))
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
    return strcmp(((const struct logs_entry *)left)->id, ((const struct logs_entry *)right)->id);
}

static int compare_ages(const struct logs_entry *a, const struct logs_entry *b)
{
    if (a->modified.tv_sec != b->modified.tv_sec)
        return a->modified.tv_sec < b->modified.tv_sec ? -1 : 1;
    if (a->modified.tv_nsec != b->modified.tv_nsec)
        return a->modified.tv_nsec < b->modified.tv_nsec ? -1 : 1;
    return by_id(a, b);
}

static int by_age(const void *left, const void *right)
{
    return compare_ages(*(struct logs_entry *const *)left, *(struct logs_entry *const *)right);
}

/* Among the files of one log, the one that stands for it comes first. */
static int by_id_and_rank(const void *left, const void *right)
{
    const struct logs_entry *a = left, *b = right;

    return by_id(a, b) ?: a->is_only_rotated - b->is_only_rotated ?: compare_ages(b, a);
}

static void merge_rotated(struct logs_list *list)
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

bool logs_list_load(struct logs_list *list, struct error *error)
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
    list->by_age = calloc(list->count, sizeof(struct logs_entry *));
    if (!list->by_age)
        return error_no_memory(error);
    for (size_t i = 0; i < list->count; i++)
        list->by_age[i] = &list->items[i];
    qsort(list->by_age, list->count, sizeof(struct logs_entry *), by_age);
    return true;
}

void logs_list_free(struct logs_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].path);
        free(list->items[i].target);
    }
    free(list->items);
    free(list->by_age);
    free(list->folder);
    rotation_list_free(&list->rotated);
    table_free(&list->visited, summary_free_visit);
}

struct logs_entry *logs_list_find(const struct logs_list *list, const char *id)
{
    struct logs_entry key;

    if (list->count == 0 || !cursor_to_string(cursor_from_string(id), key.id, sizeof(key.id)))
        return NULL;
    return bsearch(&key, list->items, list->count, sizeof(key), by_id);
}

bool logs_entry_is_live(const struct logs_entry *entry, const struct instances *instances)
{
    for (size_t i = 0; i < instances->count; i++)
        if (strcmp(instances->items[i].id, entry->id) == 0)
            return true;
    return false;
}
