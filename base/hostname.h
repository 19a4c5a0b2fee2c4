/*
 * A host name in its one canonical form: lower case, with no trailing dot. Only hostname_parse
 * makes one, so the name that was checked is the name that is resolved, dialled and logged.
 */
#pragma once

#include "base/cursor.h"

enum {
    HOSTNAME_MAX = 253,
    HOSTNAME_LABEL_MAX = 63
};

struct hostname {
    uint8_t length;
    char text[HOSTNAME_MAX + 1]; /* NUL-terminated */
};

/*
 * Accepts labels of letters, digits, '-' and '_', and one trailing dot. A last label that is a
 * number is refused: resolvers and URL parsers read "127.1" and "0x7f000001" as addresses.
 */
bool hostname_parse(struct cursor text, struct hostname *name);

static inline struct cursor hostname_view(const struct hostname *name)
{
    return cursor_make(name->text, name->length);
}

bool hostname_equal(const struct hostname *a, const struct hostname *b);

/* Whether `name` is one or more labels followed by `domain`. */
bool hostname_is_under(const struct hostname *name, const char *domain);
