#include "base/quote.h"

#include <stdio.h>

#include "base/buffer.h"

enum {
    SPELLING_MAX = 40
};

struct shown printable(struct cursor text)
{
    struct shown result;
    AUTO_BUFFER struct buffer out = buffer_make(sizeof(result.text) - sizeof("\"...\""));

    buffer_append_printable(&out, cursor_take_up_to(&text, sizeof(result.text)));
    snprintf(result.text, sizeof(result.text), "%s%s", buffer_string(&out),
             out.failed ? "..." : "");
    return result;
}

struct shown quote(struct cursor text)
{
    struct shown result;

    snprintf(result.text, sizeof(result.text), "\"%s\"", printable(text).text);
    return result;
}

bool text_is_utf8(struct cursor text)
{
    uint32_t character;

    while (cursor_take_utf8(&text, &character))
        continue;
    return cursor_at_end(&text);
}

/* The optimal string alignment distance: Levenshtein's, with swaps of neighbours. */
size_t spelling_distance(struct cursor text, const char *word)
{
    size_t cost[SPELLING_MAX + 1][SPELLING_MAX + 1];
    size_t length = strlen(word);
    char typed[SPELLING_MAX + 1];

    if (length > SPELLING_MAX || !cursor_to_string(text, typed, sizeof(typed)))
        return SIZE_MAX;
    for (size_t i = 0; i <= SPELLING_MAX; i++)
        cost[i][0] = cost[0][i] = i;
    for (size_t i = 1; i <= text.length; i++) {
        typed[i - 1] = (char)byte_to_lower((uint8_t)typed[i - 1]);
        for (size_t j = 1; j <= length; j++) {
            size_t best = cost[i - 1][j - 1] + (typed[i - 1] != word[j - 1]);

            best = MIN(best, cost[i - 1][j] + 1);
            best = MIN(best, cost[i][j - 1] + 1);
            if (i > 1 && j > 1 && typed[i - 1] == word[j - 2] && typed[i - 2] == word[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[text.length][length];
}
