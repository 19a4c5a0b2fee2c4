/* Git's files as a workload left them. The parts are the base, the copy and the real file. */
#include "launcher/changes/harmless.h"
#include "launcher/changes/harmless_keys.h"
#include "tests/fuzz/support/fuzz.h"

/* Moves to the next setting that has no row for the user's files. */
static bool next_unlisted(struct gitconfig *config)
{
    enum gitconfig_item item;

    while ((item = gitconfig_next_item(config)) != GITCONFIG_END) {
        const struct harmless_key *key =
            item == GITCONFIG_SETTING ? harmless_key_find(config) : NULL;

        if (item == GITCONFIG_FLAG)
            config->value[0] = '\0';
        if (item == GITCONFIG_FLAG ||
            (item == GITCONFIG_SETTING && !(key && key->flags & KEY_USER)))
            return true;
    }
    return false;
}

static void check_same_unlisted(struct cursor one, struct cursor other)
{
    struct gitconfig a = gitconfig_make(one), b = gitconfig_make(other);

    while (next_unlisted(&a))
        assert(next_unlisted(&b) && strcmp(a.name, b.name) == 0 && strcmp(a.value, b.value) == 0);
    assert(!next_unlisted(&b));
}

static void check_carry(struct cursor base, struct cursor copy, struct cursor real)
{
    SCRATCH(carried);
    SCRATCH(held);

    harmless_carry(base, copy, real, &carried, &held);
    check_same_unlisted(real, buffer_view(&carried));
}

static void check_new(struct cursor text)
{
    SCRATCH(filtered);
    SCRATCH(again);
    struct gitconfig config;
    enum gitconfig_item item;

    if (harmless_new_config(text, &filtered))
        text = buffer_view(&filtered);
    assert(!harmless_new_config(text, &again));
    for (config = gitconfig_make(text); (item = gitconfig_next_item(&config)) != GITCONFIG_END;)
        assert(item == GITCONFIG_HEADER || item == GITCONFIG_COMMENT ||
               (item == GITCONFIG_SETTING && harmless_key_find(&config)->flags & KEY_NEW));
}

static void check_file(const struct harmless_file *file, struct cursor before, struct cursor text)
{
    SCRATCH(filtered);
    SCRATCH(again);

    if (!file->filter(before, text, &filtered))
        assert(buffer_length(&filtered) == 0);
    else if (strncmp(file->path, "config", strlen("config")) != 0 && buffer_length(&filtered) > 0)
        assert(!file->filter(before, buffer_view(&filtered), &again));
}

void fuzz(struct cursor input)
{
    struct cursor base = take_part(&input), copy = take_part(&input);
    char worktree[PATH_MAX];

    check_carry(base, copy, cursor_at_end(&input) ? base : input);
    check_new(copy);
    for (const struct harmless_file *file = harmless_files; file->path; file++)
        check_file(file, base, copy);
    if (harmless_submodule_worktree("/p/.git/modules/a", copy, worktree))
        assert(strncmp(worktree, "/p/", 3) == 0 && !strstr(worktree, "/../"));
}
