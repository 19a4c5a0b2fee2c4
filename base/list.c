#include "base/list.h"

#include <stdlib.h>

/* The capacity is never stored: it is the count, rounded up to a power of two, and one spare. */
bool array_grow(void *array, size_t count, size_t element_size)
{
    char **elements = array;

    if ((count & (count - 1)) == 0) {
        char *grown = reallocarray(*elements, (count ? count * 2 : 1) + 1, element_size);

        if (!grown)
            return false;
        *elements = grown;
    }
    memset(*elements + count * element_size, 0, 2 * element_size);
    return true;
}

bool strings_add_text(struct strings *strings, struct cursor text)
{
    char *copy = strndup(text.data ? (const char *)text.data : "", text.length);
    char **slot = copy ? ARRAY_PUSH(strings->items, strings->count) : NULL;

    if (!slot) {
        free(copy);
        return false;
    }
    *slot = copy;
    return true;
}

bool strings_add(struct strings *strings, const char *string)
{
    return strings_add_text(strings, cursor_from_string(string));
}

bool strings_contain(const struct strings *strings, const char *string)
{
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], string) == 0)
            return true;
    return false;
}

void strings_free(struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}

void strings_remove(struct strings *strings, size_t index)
{
    free(strings->items[index]);
    memmove(&strings->items[index], &strings->items[index + 1],
            (strings->count-- - index) * sizeof(*strings->items));
}
