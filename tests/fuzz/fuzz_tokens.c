/* Each file of each package client: what is carried has no token that was found in it. */
#include <fnmatch.h>

#include "launcher/setup/tokens.h"
#include "tests/fuzz/support/fuzz.h"

struct trial {
    struct filter filter;
    const struct tool_file *file;
    struct tokens tokens;
};

static bool judge(struct filter *filter, struct setting *setting)
{
    struct trial *trial = CONTAINER_OF(filter, struct trial, filter);
    enum key_use use = tools_key_use(trial->file->keys, setting->name, FNM_CASEFOLD);
    bool is_carried = tokens_carry(&trial->tokens, &(struct secrets){0}, use, true, setting);

    assert(is_carried || (use != KEY_REGISTRY && use != KEY_EXTRA_REGISTRY));
    return is_carried;
}

static void check(const struct tool *tool, const struct tool_file *file, struct cursor input)
{
    struct trial trial = {{judge, .text = buffer_make(FILTER_TEXT_MAX)}, .file = file};
    CLEANUP(tokens_free) struct tokens left = {0};

    tokens_parse(&trial.tokens, tool, file, input);
    file->filter(&trial.filter, input);
    tokens_parse(&left, tool, file, buffer_view(&trial.filter.text));
    assert(!trial.tokens.failed && left.count == 0);
    tokens_free(&trial.tokens);
    buffer_free(&trial.filter.text);
}

void fuzz(struct cursor input)
{
    for (const struct tool *tool = tools; tool->name; tool++)
        for (const struct tool_file *file = tool->files;
             tool->has_registries && file && file->inside; file++)
            check(tool, file, input);
}
