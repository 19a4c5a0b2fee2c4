/* A command tree in words, a line at a time, for `fwctl log` and the reports. */
#include <inttypes.h>

#include "audit/chain.h"
#include "audit/read/command_tree.h"
#include "audit/read/describe.h"
#include "audit/read/report.h"

enum {
    NOTE_MAX = 2048
};

static struct buffer *next_part(struct buffer *note)
{
    buffer_append_string(note, buffer_length(note) > 0 ? "; " : "");
    return note;
}

static void add_share(struct buffer *note, const struct tree_node *command, uint64_t count)
{
    if (count != command->count && (command->count > 0 || count > 1))
        buffer_printf(note, " (%s)", report_count(count).text);
}

static void add_exits(struct buffer *note, const struct tree_node *command)
{
    uint64_t unlisted = command->exited;

    for (const struct tree_exit *at = command->exits;
         at < command->exits + TREE_EXITS_MAX && at->count > 0; at++) {
        buffer_printf(next_part(note), "%sexit %" PRIu64, at->timed_out ? "timed out, " : "",
                      at->code);
        add_share(note, command, at->count);
        unlisted -= at->count;
    }
    if (unlisted > 0) {
        buffer_append_string(next_part(note), "other exit codes");
        add_share(note, command, unlisted);
    }
    if (command->count > command->exited) {
        buffer_append_string(next_part(note), "no exit recorded");
        add_share(note, command, command->count - command->exited);
    }
}

static void describe_node(struct buffer *note, const struct tree_node *node)
{
    if (node->count > 1)
        buffer_printf(note, "%s times", report_count(node->count).text);
    if (node->fold == FOLD_PROGRAM && node->count > 0)
        buffer_append_string(next_part(note), "arguments not shown");
    if (node->is_cut)
        buffer_append_string(next_part(note), "cut short");
    if (node->kind == TREE_COMMAND)
        add_exits(note, node);
    if (node->first_exec)
        buffer_printf(next_part(note), "exec %" PRIu64, node->first_exec);
    if (node->last_exec != node->first_exec)
        buffer_printf(note, " to %" PRIu64, node->last_exec);
    if (strchr(node->started, 'T'))
        buffer_printf(next_part(note), "at %s", strchr(node->started, 'T') + 1);
    if (node->note)
        buffer_append_string(next_part(note), node->note);
}

static bool show_children(const struct tree_node *parent, tree_visitor *visit, void *context)
{
    static const char *const labels[TREE_KINDS] = {
        [TREE_REACHED] = "reached",   [TREE_FAILED] = "could not reach",
        [TREE_OBSERVED] = "observed", [TREE_DENIED] = "denied",
        [TREE_PROGRAM] = "",          [TREE_COMMAND] = "$"};
    AUTO_BUFFER struct buffer note = buffer_make(NOTE_MAX);
    const struct tree_node *node;

    for (enum tree_kind kind = 0; kind < TREE_KINDS; kind++) {
        STAILQ_FOREACH(node, &parent->children, link)
        {
            if (node->kind != kind)
                continue;
            buffer_truncate(&note, 0);
            describe_node(&note, node);
            visit(context, &(struct tree_line){parent->depth, kind, labels[kind], node->text,
                                               buffer_string(&note)});
            if (note.failed || !show_children(node, visit, context))
                return false;
        }
    }
    return true;
}

bool command_tree_show(const struct command_tree *tree, tree_visitor *visit, void *context)
{
    AUTO_BUFFER struct buffer note = buffer_make(NOTE_MAX);

    if (tree->root && !show_children(tree->root, visit, context))
        return false;
    if (tree->unrecorded == 0)
        return true;
    buffer_printf(&note, "%s, past the log's bound", report_count(tree->unrecorded).text);
    visit(context, &(struct tree_line){0, TREE_PROGRAM, "", "(programs that were only counted)",
                                       buffer_string(&note)});
    return !note.failed;
}

static const struct {
    const char *key, *truncated, *note;
} file_lists[] = {{"changes", "changes_truncated", ""}, {"held", "held_truncated", "held"}};

bool command_tree_has_files(const struct command_tree *tree)
{
    for (size_t i = 0; i < ARRAY_SIZE(file_lists); i++)
        if (json_array_size(json_object_get(tree->end, file_lists[i].key)) > 0 ||
            json_is_true(json_object_get(tree->end, file_lists[i].truncated)))
            return true;
    return false;
}

static bool show_file(const struct record *change, const char *note, tree_visitor *visit,
                      void *context)
{
    static const char *const kinds[] = {"added", "modified", "deleted"};
    AUTO_BUFFER struct buffer words = buffer_make(8 * AUDIT_RECORD_MAX);
    const char *label = "changed";
    char path[TREE_TEXT_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strcmp(record_text(change, "change"), kinds[i]) == 0)
            label = kinds[i];
    describe_word(&words, cursor_from_string(record_text(change, "path")));
    describe_copy(path, sizeof(path), buffer_view(&words));
    visit(context, &(struct tree_line){0, TREE_PROGRAM, label, path, note});
    return !words.failed;
}

bool command_tree_show_files(const struct command_tree *tree, tree_visitor *visit, void *context)
{
    for (size_t i = 0; i < ARRAY_SIZE(file_lists); i++) {
        const json_t *list = json_object_get(tree->end, file_lists[i].key);

        for (size_t j = 0; j < json_array_size(list); j++)
            if (!show_file(&(struct record){.json = json_array_get(list, j)}, file_lists[i].note,
                           visit, context))
                return false;
        if (json_is_true(json_object_get(tree->end, file_lists[i].truncated)))
            visit(context, &(struct tree_line){0, TREE_PROGRAM, "", "(more than the log lists)",
                                               file_lists[i].note});
    }
    return true;
}

const char *command_tree_caveat(const struct command_tree *tree)
{
    if (tree->is_abridged)
        return "Some arguments are not shown; fwctl log --follow or --json has every record.";
    return tree->is_traced ? NULL : "Only --trace records the programs that a command starts.";
}
