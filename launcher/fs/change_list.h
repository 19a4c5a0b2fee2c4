/* The list of `changes` in an `end` record, which is cut where it would grow too long. */
#pragma once

#include "base/buffer.h"

struct change_list {
    struct buffer *json;
    size_t count;
    size_t bytes;
    bool truncated;
};

struct change_list change_list_open(struct buffer *json);
bool change_list_is_full(const struct change_list *list);
void change_list_add(struct change_list *list, const char *path, const char *change);
void change_list_close(const struct change_list *list);
