#include "fwctl/past/list.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "base/folders.h"
#include "base/list.h"

static bool is_id_byte(uint8_t byte)
{
    return byte_is_digit(byte) || byte_is_letter(byte);
}

/* False for want of memory. */
static bool add(struct past_list *list, const char *folder, const char *name)
{
    struct cursor id = cursor_from_string(name);
    struct past_entry entry = {0}, *slot;
    AUTO_FREE char *path = NULL;
    struct stat status;

    if (!cursor_skip_suffix(&id, PAST_SUFFIX) || cursor_at_end(&id) ||
        !cursor_all(id, is_id_byte) || !cursor_to_string(id, entry.id, sizeof(entry.id)))
        return true;
    path = folder_join(folder, name);
    if (!path)
        return false;
    if (lstat(path, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)))
        return true;
    slot = ARRAY_PUSH(list->items, list->count);
    if (!slot)
        return false;
    entry.path = STEAL(path);
    entry.is_link = S_ISLNK(status.st_mode);
    entry.modified = status.st_mtim;
    *slot = entry;
    return true;
}

static int by_age(const void *left, const void *right)
{
    const struct past_entry *a = left, *b = right;

    if (a->modified.tv_sec != b->modified.tv_sec)
        return a->modified.tv_sec < b->modified.tv_sec ? -1 : 1;
    if (a->modified.tv_nsec != b->modified.tv_nsec)
        return a->modified.tv_nsec < b->modified.tv_nsec ? -1 : 1;
    return strcmp(a->id, b->id);
}

bool past_list_load(struct past_list *list, struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    AUTO_FREE char *folder = state ? folder_join(state, "logs") : NULL;
    const struct dirent *entry;
    bool is_listed = true;
    DIR *listing;

    if (!folder)
        return state && error_no_memory(error);
    listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || error_errno(error, "cannot list %s", folder);
    while (is_listed && (entry = readdir(listing)))
        is_listed = add(list, folder, entry->d_name);
    closedir(listing);
    if (list->count > 1)
        qsort(list->items, list->count, sizeof(*list->items), by_age);
    return is_listed || error_no_memory(error);
}

void past_list_free(struct past_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
}

bool past_entry_is_sandbox(const struct past_entry *entry)
{
    json_auto_t *first = entry->is_link ? NULL : past_entry_record(entry, NULL);

    return entry->is_link || first;
}

bool past_entry_is_live(const struct past_entry *entry, const struct lives *lives)
{
    for (size_t i = 0; i < lives->count; i++)
        if (strcmp(lives->items[i].id, entry->id) == 0)
            return true;
    return false;
}

json_t *past_entry_record(const struct past_entry *entry, const char *event)
{
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct record record;
    struct error ignored;
    struct stat status;
    char text[128];

    /* Reading a pipe would take records from whoever collects them. */
    if (stat(entry->path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    reader = reader_open(entry->path, &ignored);
    snprintf(text, sizeof(text), "\"sandbox\":\"%s\",\"event\":\"%s", entry->id, event ?: "");
    while (reader && reader_find(reader, text, &record, &ignored) == READING_RECORD)
        if (record.json && (!event || record_is(&record, event)))
            return json_deep_copy(record.json);
    return NULL;
}
