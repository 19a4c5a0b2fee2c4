/* The filters of configuration files, each with a judge that refuses whatever has a Z in it. */
#include <stdio.h>

#include "launcher/setup/filter.h"
#include "tests/fuzz/support/fuzz.h"

struct trial {
    struct filter filter;
    bool is_first;
};

static void trial_free(struct trial *trial)
{
    buffer_free(&trial->filter.text);
}

/* The second time all is carried, so that whatever the first let slip is seen. */
static bool judge(struct filter *filter, struct setting *setting)
{
    struct trial *trial = CONTAINER_OF(filter, struct trial, filter);

    if (trial->is_first && (strchr(setting->name, 'Z') || strchr(setting->value, 'Z')))
        return false;
    assert(!strchr(setting->name, 'Z') && !strchr(setting->value, 'Z'));
    return true;
}

static struct trial trial_make(bool is_first)
{
    return (struct trial){{judge, .text = buffer_make(FILTER_TEXT_MAX)}, .is_first = is_first};
}

/* ssh's keywords are judged in lower case, and written as they were. */
static void check_filter(void (*filter)(struct filter *, struct cursor), struct cursor input)
{
    CLEANUP(trial_free) struct trial first = trial_make(true), second = trial_make(false);

    filter(&first.filter, input);
    assert(filter == filter_ssh || !cursor_contains(buffer_view(&first.filter.text), 'Z'));
    filter(&second.filter, buffer_view(&first.filter.text));
    assert(filter == filter_yaml || second.filter.unread == 0);
}

static void check_logins(struct cursor input)
{
    char text[PATH_MAX], url[PATH_MAX + 64];

    if (!cursor_to_string(input, text, sizeof(text)))
        return;
    snprintf(url, sizeof(url), "https://me:%s@host.example/", text);
    if (!strpbrk(text, "/ \t\r\n"))
        assert(filter_remove_logins(url) && strcmp(url, "https://host.example/") == 0);
    if (filter_remove_logins(text) && !holds(input, "@"))
        assert(cursor_equals(input, text));
}

void fuzz(struct cursor input)
{
    static void (*const filters[])(struct filter *, struct cursor) = {
        filter_git, filter_toml, filter_yaml, filter_ssh, filter_lines, filter_patterns};

    for (size_t i = 0; i < ARRAY_SIZE(filters); i++)
        check_filter(filters[i], input);
    check_logins(input);
}
