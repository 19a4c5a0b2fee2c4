#include "launcher/changes/harmless.h"

#include <stdio.h>

#include "base/list.h"
#include "launcher/changes/harmless_keys.h"

/* Ends a filter, which has appended what it keeps from `start` on. */
static bool finish(bool has_dropped, size_t start, struct buffer *harmless)
{
    if (!has_dropped)
        buffer_truncate(harmless, start);
    return has_dropped;
}

/* Writes afresh the settings that have one of the flags in `where`. */
static bool filter_settings(struct cursor text, unsigned where, struct buffer *harmless)
{
    struct gitconfig config = gitconfig_make(text);
    size_t start = buffer_length(harmless), count = 0;
    bool has_dropped = cursor_contains(text, '\0'), needs_header = true;
    enum gitconfig_item item;

    while ((item = gitconfig_next_item(&config)) != GITCONFIG_END) {
        const struct harmless_key *key =
            item == GITCONFIG_SETTING ? harmless_key_find(&config) : NULL;
        struct cursor spelt = cursor_trim(config.text);

        if (++count > HARMLESS_ITEMS_MAX || config.header_length > HARMLESS_HEADER_MAX)
            return true;
        needs_header |= item == GITCONFIG_HEADER;
        if (!key || !(key->flags & where)) {
            has_dropped |= item != GITCONFIG_HEADER && item != GITCONFIG_COMMENT;
            continue;
        }
        if (needs_header)
            gitconfig_write_header(harmless, cursor_make(config.name, config.header_length));
        needs_header = false;
        gitconfig_write_setting(harmless, cursor_take_up_to(&spelt, config.key.length),
                                config.value);
    }
    return finish(has_dropped, start, harmless);
}

bool harmless_new_config(struct cursor text, struct buffer *harmless)
{
    return filter_settings(text, KEY_NEW, harmless);
}

bool harmless_new_submodule(struct cursor text, struct buffer *harmless)
{
    return filter_settings(text, KEY_NEW | KEY_SUBMODULE, harmless);
}

/* From TOP/.git/modules/NAME, git goes up to TOP and then down: "../../../lib/name". */
bool harmless_submodule_worktree(const char *folder, struct cursor text, char worktree[PATH_MAX])
{
    struct gitconfig config = gitconfig_make(text);
    const char *git = NULL;
    enum gitconfig_item item;
    size_t found = 0, count = 0;

    for (const char *next = folder; (next = strstr(next, "/.git/")); next++)
        git = next;
    if (!git || !strstr(git, "/modules/"))
        return false;
    while ((item = gitconfig_next_item(&config)) != GITCONFIG_END) {
        struct cursor path, below = cursor_from_string(git + 1), part;

        if (++count > HARMLESS_ITEMS_MAX || config.header_length > HARMLESS_HEADER_MAX)
            return false;
        if (item != GITCONFIG_SETTING || !gitconfig_is(&config, "core.worktree"))
            continue;
        path = cursor_from_string(config.value);
        while (cursor_take_field(&below, '/', &part))
            if (!cursor_skip_prefix(&path, "../"))
                return false;
        if (!harmless_is_inner_path(path) ||
            snprintf(worktree, PATH_MAX, "%.*s/%.*s", (int)(git - folder), folder,
                     CURSOR_PRINT(path)) >= PATH_MAX)
            return false;
        found++;
    }
    return found == 1;
}

static bool filter_changes(struct cursor before, struct cursor text, struct buffer *harmless)
{
    AUTO_BUFFER struct buffer carried = buffer_make(harmless->limit);
    AUTO_BUFFER struct buffer held = buffer_make(0);

    harmless_carry(before, text, before, &carried, &held);
    if (!carried.failed && cursor_same(buffer_view(&carried), text))
        return false;
    buffer_append_cursor(harmless, buffer_view(&carried));
    harmless->failed |= carried.failed;
    return true;
}

static bool filter_config(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return before.length == 0 ? harmless_new_config(text, harmless)
                              : filter_changes(before, text, harmless);
}

static bool filter_options(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return !cursor_same(before, text) && filter_settings(text, KEY_SEQUENCER, harmless);
}

/* Any line but exec. A comment starts with the user's core.commentChar, which we do not know. */
static bool is_harmless_step(struct cursor line)
{
    struct cursor word;

    if (cursor_contains(line, '\0'))
        return false;
    return !cursor_take_word(&line, &word) ||
           (word.data[0] > ' ' && !byte_is_letter(word.data[0])) ||
           harmless_is_one_of(word, "pick p revert edit e reword r fixup f squash s break b label "
                                    "l reset t merge m update-ref u noop drop d");
}

static int compare_steps(const void *one, const void *other)
{
    const struct cursor *a = one, *b = other;

    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->data, b->data, a->length);
}

/* A step that is dropped becomes a noop: git needs the file, and has counted its steps. */
static bool filter_todo(struct cursor before, struct cursor text, struct buffer *harmless)
{
    AUTO_FREE struct cursor *own = NULL;
    size_t start = buffer_length(harmless), count = 0;
    bool has_dropped = false;
    struct cursor line, *step;

    while (cursor_take_field(&before, '\n', &line))
        if (!is_harmless_step(line) && (step = ARRAY_PUSH(own, count)))
            *step = line;
    if (own)
        qsort(own, count, sizeof(*own), compare_steps);
    while (cursor_take_field(&text, '\n', &line)) {
        bool is_kept = is_harmless_step(line) ||
                       (own && bsearch(&line, own, count, sizeof(*own), compare_steps));

        buffer_append_cursor(harmless, is_kept ? line : cursor_from_string("noop"));
        buffer_append_u8(harmless, '\n');
        has_dropped |= !is_kept;
    }
    return finish(has_dropped, start, harmless);
}

/* For a file of one line. If it fails `check`, the user's version comes back. */
static bool filter_line(struct cursor before, struct cursor text, bool (*check)(struct cursor),
                        struct buffer *harmless)
{
    if (cursor_same(before, text))
        return false;
    cursor_skip_suffix(&text, "\n");
    if (check(text))
        return false;
    buffer_append_cursor(harmless, before);
    return true;
}

static bool filter_strategy(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return filter_line(before, text, harmless_is_strategy, harmless);
}

static bool unquote(struct cursor *word, const char *quote)
{
    struct cursor inner = *word;

    if (!cursor_skip_prefix(&inner, quote) || !cursor_skip_suffix(&inner, quote))
        return false;
    *word = inner;
    return true;
}

/* Git has written both ` --ours` and `"ours"`. */
static bool are_strategy_options(struct cursor line)
{
    struct cursor word;

    while (cursor_take_word(&line, &word)) {
        if (!unquote(&word, "\""))
            unquote(&word, "'");
        cursor_skip_prefix(&word, "--");
        if (!harmless_is_strategy_option(word))
            return false;
    }
    return true;
}

static bool filter_strategy_options(struct cursor before, struct cursor text,
                                    struct buffer *harmless)
{
    return filter_line(before, text, are_strategy_options, harmless);
}

/* What `git am` passes on. `git apply` also has --unsafe-paths and --build-fake-ancestor=FILE. */
static bool are_apply_options(struct cursor line)
{
    struct cursor word;

    while (cursor_take_word(&line, &word)) {
        if (!unquote(&word, "'") || cursor_contains(word, '\''))
            return false;
        if (cursor_skip_prefix(&word, "--directory=")) {
            if (!harmless_is_inner_path(word))
                return false;
        } else if (!cursor_skip_prefix(&word, "--exclude=") &&
                   !cursor_skip_prefix(&word, "--include=") &&
                   !harmless_is_one_of(word, "-C* -p* --whitespace=* --ignore-whitespace "
                                             "--ignore-space-change --reject")) {
            return false;
        }
    }
    return true;
}

static bool filter_apply_options(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return filter_line(before, text, are_apply_options, harmless);
}

static bool is_signing_option(struct cursor line)
{
    return cursor_skip_prefix(&line, "-S") && harmless_is_signing_key(line);
}

static bool filter_signing(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return filter_line(before, text, is_signing_option, harmless);
}

static bool is_revision(struct cursor line)
{
    return cursor_all(line, byte_is_not_blank) && harmless_is_inner_path(line) &&
           !cursor_skip_prefix(&line, "-");
}

/* Git puts the line among the arguments of `git stash` or `git checkout`. */
static bool filter_revision(struct cursor before, struct cursor text, struct buffer *harmless)
{
    return filter_line(before, text, is_revision, harmless);
}

/* Records of "ID<tab>PATH<NUL>". At a commit, rerere copies each path to its cache or rewrites it.
 */
static bool filter_rerere(struct cursor before, struct cursor text, struct buffer *harmless)
{
    struct cursor path, id;

    if (cursor_same(before, text))
        return false;
    while (cursor_take_field(&text, '\0', &path))
        if (!cursor_take_until(&path, '\t', &id) || !harmless_is_inner_path(id) ||
            !harmless_is_inner_path(path)) {
            buffer_append_cursor(harmless, before);
            return true;
        }
    return false;
}

/* sequencer/todo needs no row: git refuses one that has anything but picks or reverts. */
const struct harmless_file harmless_files[] = {
    {"config", filter_config},
    {"config.worktree", filter_changes},
    {"rebase-merge/git-rebase-todo", filter_todo},
    {"rebase-merge/strategy", filter_strategy},
    {"rebase-merge/strategy_opts", filter_strategy_options},
    {"rebase-merge/gpg_sign_opt", filter_signing},
    {"rebase-merge/autostash", filter_revision},
    {"rebase-apply/apply-opt", filter_apply_options},
    {"rebase-apply/gpg_sign_opt", filter_signing},
    {"rebase-apply/autostash", filter_revision},
    {"sequencer/opts", filter_options},
    {"BISECT_START", filter_revision},
    {"MERGE_RR", filter_rerere},
    {NULL, NULL},
};
