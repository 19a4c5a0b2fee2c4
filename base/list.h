/* Growing arrays, for what is read from policies and command lines. */
#pragma once

#include "base/cursor.h"

/*
 * Makes room for one more element in `*array`, a malloc'd array of `count` elements that was grown
 * only by this function, and zeroes it.
 */
bool array_grow(void *array, size_t count, size_t element_size);

/* Adds a zeroed element to an array and returns a pointer to it, or NULL. */
#define ARRAY_PUSH(array, count)                                                                   \
    (array_grow(&(array), count, sizeof(__typeof__(*(array)))) ? &(array)[(count)++] : NULL)

/* Owned strings. Once there is one, `items` ends with a NULL, like argv. Zeroed is empty. */
struct strings {
    char **items;
    size_t count;
};

bool strings_add(struct strings *strings, const char *string);
bool strings_add_text(struct strings *strings, struct cursor text);
bool strings_contain(const struct strings *strings, const char *string);
void strings_remove(struct strings *strings, size_t index);
void strings_free(struct strings *strings);
