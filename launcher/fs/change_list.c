#include "launcher/fs/change_list.h"

#include "base/json.h"

enum {
    CHANGES_MAX = 1000,
    CHANGE_BYTES_MAX = 256 << 10,
    SPARE_BYTES = 512, /* of the record, for the members that follow the list */
};

struct change_list change_list_open(struct buffer *json)
{
    json_open_array(json, "changes");
    return (struct change_list){.json = json};
}

bool change_list_is_full(const struct change_list *list)
{
    return list->count == CHANGES_MAX || list->bytes > CHANGE_BYTES_MAX;
}

void change_list_add(struct change_list *list, const char *path, const char *change)
{
    /* An escape is six bytes. */
    if (change_list_is_full(list) ||
        6 * strlen(path) + SPARE_BYTES > list->json->limit - buffer_length(list->json)) {
        list->truncated = true;
        return;
    }
    json_open_object(list->json, NULL);
    json_add_string(list->json, "path", path);
    json_add_string(list->json, "change", change);
    json_close_object(list->json);
    list->count++;
    list->bytes += strlen(path);
}

void change_list_close(const struct change_list *list)
{
    json_close_array(list->json);
    json_add_bool(list->json, "changes_truncated", list->truncated);
}
