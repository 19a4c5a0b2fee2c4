#include "base/proc.h"

bool proc_status_field(struct cursor status, const char *name, unsigned base, uint64_t *value)
{
    struct cursor line, word;

    while (cursor_take_field(&status, '\n', &line))
        if (cursor_skip_prefix(&line, name) && cursor_skip_prefix(&line, ":"))
            return cursor_take_word(&line, &word) &&
                   cursor_to_number(word, base, UINT64_MAX, value);
    return false;
}
