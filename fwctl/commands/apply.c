/* `fwctl apply`: writes what waits of a sandbox to the real files, and says what still waits. */
#include <malloc.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/changes/import.h"
#include "fwctl/changes/select.h"
#include "fwctl/changes/transaction.h"
#include "fwctl/changes/transaction_plan.h"
#include "fwctl/commands/commands.h"

enum {
    OPERANDS_LENGTH_MAX = 2000,
    LEFT_OUT_MAX = 10,
};

enum kind {
    KIND_ORDINARY,
    KIND_PROTECTED,
    KIND_IGNORED,
};

static bool is_shell_safe(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || strchr("/._-+,@", byte);
}

/* One word for a shell, in characters that `say` prints as they are. */
static void append_quoted(struct buffer *out, struct cursor word)
{
    AUTO_BUFFER struct buffer shown = buffer_make(8 * PATH_MAX);
    bool is_printable;
    uint8_t byte;

    if (cursor_all(word, is_shell_safe)) {
        buffer_append_cursor(out, word);
        return;
    }
    say_append_safely(&shown, word);
    is_printable = cursor_same(buffer_view(&shown), word);
    buffer_append_string(out, is_printable ? "'" : "$'");
    while (cursor_take_u8(&word, &byte)) {
        if (!is_printable && !is_shell_safe(byte))
            buffer_printf(out, "\\%03o", byte);
        else if (byte == '\'')
            buffer_append_string(out, "'\\''");
        else
            buffer_append_u8(out, byte);
    }
    buffer_append_u8(out, '\'');
}

/* As select_paths would read it. */
static void append_operand(struct buffer *out, const struct kept *kept, const char *path)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    const char *folder = here && path_is_within(here, kept->workspace) ? here : kept->workspace;

    if (path_is_within(path, folder) && strlen(path) > strlen(folder) && folder[1])
        path += strlen(folder) + 1;
    buffer_append_u8(out, ' ');
    append_quoted(out, cursor_from_string(path));
}

/* `name` becomes the outermost path by which `apply` would take the change. */
static enum kind classify(const struct waiting *waiting, const struct change *change,
                          char name[PATH_MAX])
{
    size_t length = select_ignored_length(waiting, change->path);
    const struct change *above;
    char parent[PATH_MAX];

    snprintf(name, PATH_MAX, "%.*s", (int)length, change->path);
    above = select_change(&waiting->changes, name);
    if (!change->protected_by)
        return change->is_ignored ? KIND_IGNORED : KIND_ORDINARY;
    /* Those in a new node_modules are worth naming only once that has been applied. */
    if (above && !above->protected_by)
        return KIND_IGNORED;
    for (above = change; above && above->protected_by;
         above = select_change(&waiting->changes, parent)) {
        snprintf(name, PATH_MAX, "%s", above->path);
        path_parent(above->path, parent);
    }
    return KIND_PROTECTED;
}

static void say_kind(const struct waiting *waiting, enum kind kind)
{
    static const char *const adjectives[] = {"changed", "protected", "ignored"};
    AUTO_BUFFER struct buffer operands = buffer_make(INT32_MAX);
    char name[PATH_MAX], last[PATH_MAX] = "";
    size_t count = 0, named = 0;

    for (size_t i = 0; i < waiting->changes.count; i++) {
        if (classify(waiting, &waiting->changes.items[i], name) != kind ||
            !changes_is_leaf(&waiting->changes, i))
            continue;
        count++;
        if (kind != KIND_ORDINARY && strcmp(name, last) != 0) {
            if (buffer_length(&operands) > OPERANDS_LENGTH_MAX)
                continue;
            append_operand(&operands, &waiting->kept, name);
            memcpy(last, name, strlen(name) + 1);
        }
        named++;
    }
    if (count == 0)
        return;
    say("%zu %s file%s still wait%s%s; to apply %s: fwctl apply %s%s%s", count, adjectives[kind],
        plural(count), count == 1 ? "s" : "",
        kind == KIND_PROTECTED ? ", since tools run such files unasked" : "",
        named < count ? "the first of them"
        : count == 1  ? "it"
                      : "them",
        waiting->kept.id, kind == KIND_ORDINARY ? "" : " --", buffer_string(&operands));
}

static void say_what_waits(const struct waiting *waiting)
{
    const struct strings *left_out = &waiting->changes.left_out;

    for (size_t i = 0; i < MIN(left_out->count, LEFT_OUT_MAX); i++)
        say("left out: %s is no file, link or folder, is mostly holes, or holds too long a path",
            left_out->items[i]);
    if (left_out->count > LEFT_OUT_MAX)
        say("left out: %zu more", left_out->count - LEFT_OUT_MAX);
    if (left_out->count > 0 && waiting->kept.summary)
        say("the copy is in %s/tree", waiting->kept.path);
    for (size_t i = 0; i < waiting->commits.notes.count; i++)
        say("%s", waiting->commits.notes.items[i]);
    say_kind(waiting, KIND_ORDINARY);
    say_kind(waiting, KIND_PROTECTED);
    say_kind(waiting, KIND_IGNORED);
}

/* A folder comes or goes with what is in it. Returns whether every ordinary change is taken. */
static bool choose(const struct waiting *waiting, const struct strings *paths, bool *is_taken)
{
    const struct changes *changes = &waiting->changes;
    char parent[PATH_MAX];
    bool is_whole = true;

    for (size_t i = changes->count; i-- > 0;) {
        const struct change *change = &changes->items[i], *above;

        is_taken[i] |= select_takes(waiting, paths, change);
        is_whole &= is_taken[i] || change->protected_by || change->is_ignored;
        path_parent(change->path, parent);
        above = is_taken[i] ? select_change(changes, parent) : NULL;
        if (above && (change->new_mode ? !S_ISDIR(above->old_mode) : !above->new_mode))
            is_taken[above - changes->items] = true;
    }
    return is_whole;
}

static bool has_work(const struct journal *journal)
{
    for (size_t i = 0; i < journal->count; i++)
        if (!(journal->steps[i].flags & STEP_UNLISTED))
            return true;
    return buffer_length(&journal->refs) > 0;
}

static bool make_plan(struct waiting *waiting, char *const *operands, struct journal *journal,
                      struct import *import, struct error *error)
{
    CLEANUP(strings_free) struct strings paths = {0};
    AUTO_FREE bool *is_taken = NULL;

    if (!waiting_find(waiting, error) || !select_paths(waiting, operands, &paths, error))
        return false;
    is_taken = calloc(waiting->changes.count + 1, sizeof(bool));
    if (!is_taken)
        return error_no_memory(error);
    import->is_whole = choose(waiting, &paths, is_taken);
    import->named = &paths;
    if (!import_prepare(&waiting->kept, &waiting->commits, import, error))
        return false;
    import->named = NULL;
    journal->refs = import->plan;
    import->plan = (struct buffer){0};
    journal->ref_names = import->refs;
    import->refs = (struct strings){0};
    journal->hash = waiting_hash(waiting);
    return plan_apply(journal, &waiting->changes, is_taken,
                      import->is_whole && waiting->kept.is_review, error);
}

int command_apply(const struct options *options)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    CLEANUP(journal_free) struct journal journal = journal_make(&waiting.kept);
    CLEANUP(import_free) struct import import = {0};
    struct select_request request = {.sandbox = options->operands[0], .will_change = true};
    AUTO_CLOSE int lock = -1;
    struct error error;

    if (!select_sandbox(request, &waiting, &error))
        return command_fail(EXIT_FAILURE, &error);
    if (!waiting.kept.path)
        return EXIT_SUCCESS;
    lock = transaction_lock(&error);
    if (lock < 0 || !make_plan(&waiting, options->paths, &journal, &import, &error))
        return command_fail(EXIT_FAILURE, &error);
    journal.is_forced = options->force;
    if (has_work(&journal)) {
        changes_free(&waiting.changes);
        commits_free(&waiting.commits);
        malloc_trim(0);
        if (!transaction_commit(&journal, &waiting, &error))
            return command_fail(EXIT_FAILURE, &error);
        say("applied %s; to take that back: fwctl undo %s", journal_describe(&journal).text,
            waiting.kept.id);
    } else if (!waiting_save_summary(&waiting, &error)) {
        return command_fail(EXIT_FAILURE, &error);
    } else if (waiting.kept.summary) {
        say("nothing was applied");
    } else {
        select_say_nothing_waits(&waiting.kept);
    }
    for (size_t i = 0; i < import.lines.count; i++)
        say("%s", import.lines.items[i]);
    say_what_waits(&waiting);
    return import.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
