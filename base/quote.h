/* Showing untrusted text in a message, and guessing what it was meant to be. */
#pragma once

#include "base/cursor.h"

/* Returned by value, so that it can be an argument: quote(name).text. */
struct shown {
    char text[320];
};

/* Text that nobody vouches for, made printable and cut short with "..." if it is long. */
struct shown printable(struct cursor text);

/* The same, in double quotes. */
struct shown quote(struct cursor text);

bool text_is_utf8(struct cursor text);

/* The fewest bytes to add, drop, change or swap to make `text` into `word`, case aside. */
size_t spelling_distance(struct cursor text, const char *word);
