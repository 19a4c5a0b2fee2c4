#include "policies/load/set.h"

#include "base/hash.h"

struct member {
    struct table_entry link;
    size_t length;
    uint8_t bytes[];
};

bool set_add(struct table *set, struct cursor bytes, bool *is_new)
{
    uint64_t hash = hash_bytes(bytes, 0);
    struct member *member;

    *is_new = false;
    for (struct table_entry *link = table_first(set, hash); link; link = table_next(link)) {
        member = CONTAINER_OF(link, struct member, link);
        if (member->length == bytes.length && memcmp(member->bytes, bytes.data, bytes.length) == 0)
            return true;
    }
    member = malloc(sizeof(*member) + bytes.length);
    if (!member || !table_insert(set, &member->link, hash)) {
        free(member);
        return false;
    }
    member->length = bytes.length;
    memcpy(member->bytes, bytes.data, bytes.length);
    *is_new = true;
    return true;
}

static void free_member(struct table_entry *link)
{
    free(CONTAINER_OF(link, struct member, link));
}

void set_free(struct table *set)
{
    table_free(set, free_member);
}

size_t sort_unique(void *items, size_t count, size_t size,
                   int (*compare)(const void *, const void *), void (*release)(void *))
{
    char *array = items;
    size_t kept = 1;

    if (count < 2)
        return count;
    qsort(items, count, size, compare);
    for (size_t i = 1; i < count; i++) {
        if (compare(array + i * size, array + (kept - 1) * size) != 0)
            memmove(array + kept++ * size, array + i * size, size);
        else if (release)
            release(array + i * size);
    }
    memset(array + kept * size, 0, (count - kept) * size);
    return kept;
}
