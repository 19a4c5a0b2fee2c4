#include "audit/read/command_tree.h"

#include <stdio.h>

#include "audit/chain.h"
#include "audit/read/describe.h"
#include "base/hash.h"

enum {
    COMMANDS_MAX = 500,         /* with their arguments; 100 more go by their program */
    COMMAND_PROGRAMS_MAX = 200, /* under one command, likewise */
    FOLDED_MAX = 100,
    ALIKE_MAX = 10, /* of one program under one parent, with their arguments */
    PROGRAMS_MAX = 10000,
    DEPTH_MAX = 24,
    NODE_HOSTS_MAX = 20, /* of each kind */
    HOSTS_MAX = 10000,
    INDEX_MAX = 1 << 15,
    WORDS_MAX = 8 * AUDIT_RECORD_MAX,
};

struct tree_reference {
    struct table_entry entry;
    TAILQ_ENTRY(tree_reference) link;
    uint64_t number;
    struct tree_node *node;
    uint64_t exec, parent;            /* of a pid */
    uint64_t name_hash, command_hash; /* of an exec, until its own program has started */
    bool is_running;
};

/* A command or a program, as its record has it. */
struct invocation {
    enum tree_kind kind;
    const json_t *command;
    const char *program, *cwd;
    bool is_cut;
};

static uint64_t hash_number(uint64_t number, uint64_t seed)
{
    return hash_bytes(cursor_make(&number, sizeof(number)), seed);
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return hash_bytes(cursor_from_string(text), seed);
}

static uint64_t hash_command(const json_t *command)
{
    uint64_t hash = 1;

    for (size_t i = 0; i < json_array_size(command); i++)
        hash = hash_text(json_string_value(json_array_get(command, i)) ?: "", hash);
    return hash;
}

static struct tree_reference *index_find(struct tree_index *index, uint64_t number)
{
    for (struct table_entry *at = table_first(&index->table, hash_number(number, 0)); at;
         at = table_next(at)) {
        struct tree_reference *found = CONTAINER_OF(at, struct tree_reference, entry);

        if (found->number == number) {
            TAILQ_REMOVE(&index->by_use, found, link);
            TAILQ_INSERT_TAIL(&index->by_use, found, link);
            return found;
        }
    }
    return NULL;
}

static struct tree_reference *index_set(struct tree_index *index, uint64_t number,
                                        struct tree_node *node)
{
    struct tree_reference *reference = index_find(index, number);

    if (reference) {
        reference->node = node;
        return reference;
    }
    if (index->table.count == 0)
        TAILQ_INIT(&index->by_use);
    if (index->table.count == INDEX_MAX) {
        reference = TAILQ_FIRST(&index->by_use);
        TAILQ_REMOVE(&index->by_use, reference, link);
        table_remove(&index->table, &reference->entry);
    } else if (!(reference = malloc(sizeof(*reference)))) {
        return NULL;
    }
    *reference = (struct tree_reference){.number = number, .node = node};
    if (!table_insert(&index->table, &reference->entry, hash_number(number, 0))) {
        free(reference);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&index->by_use, reference, link);
    return reference;
}

/* The hash is keyed, so it can stand for what it covers. */
static uint64_t child_hash(const struct tree_node *parent, enum tree_kind kind, enum tree_fold fold,
                           uint64_t key)
{
    const uint64_t parts[] = {(uintptr_t)parent, kind, fold, key};

    return hash_bytes(cursor_make(parts, sizeof(parts)), 0);
}

static struct tree_node *find_child(const struct command_tree *tree, const struct tree_node *parent,
                                    enum tree_kind kind, enum tree_fold fold, uint64_t key)
{
    struct table_entry *found = table_first(&tree->nodes, child_hash(parent, kind, fold, key));

    return found ? CONTAINER_OF(found, struct tree_node, entry) : NULL;
}

static void free_node(struct table_entry *entry)
{
    struct tree_node *node = CONTAINER_OF(entry, struct tree_node, entry);

    free(node->text);
    free(node->note);
    free(node);
}

static struct tree_node *add_child(struct command_tree *tree, struct tree_node *parent,
                                   enum tree_kind kind, enum tree_fold fold, uint64_t key,
                                   struct cursor text)
{
    struct tree_node *node = calloc(1, sizeof(*node));
    char kept[TREE_TEXT_MAX];

    if (!node)
        return NULL;
    describe_copy(kept, sizeof(kept), text);
    *node = (struct tree_node){.kind = kind, .fold = fold, .text = strdup(kept)};
    node->is_cut = !cursor_equals(text, kept);
    STAILQ_INIT(&node->children);
    if (!node->text ||
        !table_insert(&tree->nodes, &node->entry, child_hash(parent, kind, fold, key))) {
        free_node(&node->entry);
        return NULL;
    }
    if (!parent)
        return node;
    STAILQ_INSERT_TAIL(&parent->children, node, link);
    parent->child_counts[kind]++;
    node->command = kind == TREE_COMMAND ? node : parent->command;
    node->depth = parent->depth + 1;
    node->cwd_hash = parent->cwd_hash;
    node->command->programs += kind == TREE_PROGRAM;
    tree->programs += kind == TREE_PROGRAM;
    tree->hosts += kind < TREE_PROGRAM;
    return node;
}

/* For what has no node of its own. Parentheses in a word from the log would be quoted. */
static struct tree_node *rest_of(struct command_tree *tree, struct tree_node *parent,
                                 enum tree_kind kind, const char *words)
{
    return find_child(tree, parent, kind, FOLD_REST, hash_text(words, 0))
               ?: add_child(tree, parent, kind, FOLD_REST, hash_text(words, 0),
                            cursor_from_string(words));
}

static bool add_note(struct tree_node *node, const char *label, const char *word)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    char kept[TREE_PATH_MAX], *note;

    describe_word(&words, cursor_from_string(word));
    describe_copy(kept, sizeof(kept), buffer_view(&words));
    if (words.failed ||
        asprintf(&note, "%s%s%s%s", node->note ?: "", node->note ? "; " : "", label, kept) < 0)
        return false;
    free(node->note);
    node->note = note;
    return true;
}

static const char *first_word(const json_t *command)
{
    return json_string_value(json_array_get(command, 0)) ?: "";
}

/* A program chooses its first argument, so that need not be its name. */
static bool note_places(struct tree_node *node, const struct invocation *call)
{
    uint64_t inherited = node->cwd_hash;

    if (call->program[0] && strcmp(call->program, first_word(call->command)) != 0 &&
        !add_note(node, "", call->program))
        return false;
    if (call->cwd[0])
        node->cwd_hash = hash_text(call->cwd, 0);
    return node->cwd_hash == inherited || add_note(node, "in ", call->cwd);
}

static struct tree_node *add_in_full(struct command_tree *tree, struct tree_node *parent,
                                     const struct invocation *call, uint64_t key)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    struct tree_node *node;

    describe_value(&words, "command", call->command);
    node = words.failed ? NULL
                        : add_child(tree, parent, call->kind, FOLD_SAME, key, buffer_view(&words));
    if (!node || !note_places(node, call))
        return NULL;
    node->is_cut |= call->is_cut;
    node->program_hash = hash_text(call->program, 0);
    return node;
}

static struct tree_node *fold_by_program(struct command_tree *tree, struct tree_node *parent,
                                         const struct invocation *call, bool has_room)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    const char *name = call->program[0] ? call->program : first_word(call->command);
    uint64_t key = hash_text(name, 0);
    struct tree_node *node = find_child(tree, parent, call->kind, FOLD_PROGRAM, key);

    tree->is_abridged |= json_array_size(call->command) > 0;
    if (node)
        return node;
    if (!has_room)
        return rest_of(tree, parent, call->kind,
                       call->kind == TREE_COMMAND ? "(other commands)" : "(other programs)");
    if (name[0])
        describe_word(&words, cursor_from_string(name));
    else
        buffer_append_string(&words, "(program not known)");
    return words.failed
               ? NULL
               : add_child(tree, parent, call->kind, FOLD_PROGRAM, key, buffer_view(&words));
}

static uint64_t hash_invocation(const struct invocation *call)
{
    return hash_text(call->cwd, hash_text(call->program, hash_command(call->command)));
}

static bool has_many_alike(const struct tree_node *parent, const char *program)
{
    uint64_t hash = hash_text(program, 0);
    const struct tree_node *child;
    unsigned alike = 0;

    STAILQ_FOREACH(child, &parent->children, link)
    alike += child->program_hash == hash;
    return alike >= ALIKE_MAX;
}

static struct tree_node *place_program(struct command_tree *tree, struct tree_node *parent,
                                       const struct invocation *call)
{
    uint64_t key = hash_invocation(call);
    struct tree_node *node = find_child(tree, parent, TREE_PROGRAM, FOLD_SAME, key);
    bool has_room = tree->programs < PROGRAMS_MAX && parent->depth < DEPTH_MAX;
    unsigned programs = parent->command->programs;

    if (node)
        return node;
    if (parent->kind == TREE_PROGRAM && parent->fold == FOLD_REST)
        return parent;
    if (has_room && programs < COMMAND_PROGRAMS_MAX && json_array_size(call->command) > 0 &&
        (parent->fold == FOLD_SAME || parent->count == 0) && !has_many_alike(parent, call->program))
        return add_in_full(tree, parent, call, key);
    return fold_by_program(tree, parent, call,
                           has_room && programs < COMMAND_PROGRAMS_MAX + FOLDED_MAX);
}

/* Commands keep their order, so one is folded only into the one before it. */
static struct tree_node *place_command(struct command_tree *tree, const struct invocation *call,
                                       uint64_t exec)
{
    unsigned commands = tree->root->child_counts[TREE_COMMAND];
    uint64_t key = hash_invocation(call);
    struct tree_node *latest = tree->latest;

    if (latest && latest->first_exec && exec &&
        latest->entry.hash == child_hash(tree->root, TREE_COMMAND, FOLD_SAME, key))
        return latest;
    if (commands < COMMANDS_MAX)
        return add_in_full(tree, tree->root, call, key);
    return fold_by_program(tree, tree->root, call, commands < COMMANDS_MAX + FOLDED_MAX);
}

static void count(uint64_t *sum, uint64_t amount)
{
    *sum += MIN(amount, UINT64_MAX - *sum);
}

static void set_running(struct command_tree *tree, struct tree_reference *exec, bool is_running)
{
    if (exec->is_running == is_running)
        return;
    exec->is_running = is_running;
    tree->running = is_running ? tree->running + 1 : tree->running - 1;
    tree->running_xor ^= exec->number;
}

/* The sandbox's own command is exec 0. */
static bool add_command(struct command_tree *tree, const struct record *record, uint64_t exec,
                        const char *cwd)
{
    const struct invocation call = {TREE_COMMAND, record_member(record, "command"), "", cwd,
                                    json_is_true(record_member(record, "truncated"))};
    struct tree_reference *reference;
    struct tree_node *node;

    if (json_array_size(call.command) == 0)
        return true;
    node = tree->latest = place_command(tree, &call, exec);
    reference = node ? index_set(&tree->execs, exec, node) : NULL;
    if (!reference)
        return false;
    if (node->count++ == 0) {
        snprintf(node->started, sizeof(node->started), "%s", record_text(record, "time"));
        node->first_exec = exec;
    }
    node->last_exec = exec;
    reference->name_hash = hash_text(first_word(call.command), 0);
    reference->command_hash = hash_command(call.command);
    set_running(tree, reference, true);
    return true;
}

static struct tree_node *find_command(struct command_tree *tree, uint64_t exec)
{
    const struct tree_reference *known = index_find(&tree->execs, exec);

    return known ? known->node : rest_of(tree, tree->root, TREE_COMMAND, "(command not known)");
}

static bool add_exit(struct command_tree *tree, const struct record *record, uint64_t exec)
{
    struct tree_reference *known = index_find(&tree->execs, exec);
    struct tree_exit ending = {record_number(record, "exit_code"), 1,
                               json_is_true(record_member(record, "timed_out"))};
    struct tree_node *node;

    if (!json_is_integer(record_member(record, "exit_code")) ||
        (known ? !known->is_running : exec == 0))
        return true;
    if (known)
        set_running(tree, known, false);
    node = find_command(tree, exec);
    if (!node)
        return false;
    node->exited++;
    for (struct tree_exit *at = node->exits; at < node->exits + TREE_EXITS_MAX; at++) {
        if (at->count == 0 || (at->code == ending.code && at->timed_out == ending.timed_out)) {
            ending.count += at->count;
            *at = ending;
            break;
        }
    }
    return true;
}

/* NULL unless the pid's latest program is of the record's command: it may be an earlier holder's.
 */
static struct tree_node *find_process(struct command_tree *tree, const struct record *record,
                                      const char *key)
{
    uint64_t pid = record_number(record, key), exec = record_number(record, "exec");
    const struct tree_reference *known = pid ? index_find(&tree->pids, pid) : NULL;

    return known && (!exec || known->exec == exec) ? known->node : NULL;
}

static bool add_spawn(struct command_tree *tree, const struct record *record)
{
    const struct invocation call = {TREE_PROGRAM, record_member(record, "command"),
                                    record_text(record, "program"), record_text(record, "cwd"),
                                    json_is_true(record_member(record, "truncated"))};
    uint64_t exec = record_number(record, "exec");
    struct tree_reference *command = index_find(&tree->execs, exec), *process;
    struct tree_node *node = find_process(tree, record, "parent");

    tree->is_traced = true;
    if (!call.command && !call.program[0]) {
        count(&tree->unrecorded, record_count(record));
        return true;
    }
    if (!node && command &&
        (call.is_cut ? command->name_hash == hash_text(first_word(call.command), 0)
                     : command->command_hash == hash_command(call.command))) {
        /* The command itself, which has a line already. */
        command->name_hash = command->command_hash = 0;
        node = command->node;
        if (node->fold == FOLD_SAME && node->first_exec == exec && !note_places(node, &call))
            return false;
    } else {
        node = node ?: find_command(tree, exec);
        node = node ? place_program(tree, node, &call) : NULL;
        if (!node)
            return false;
        count(&node->count, 1);
    }
    process = index_set(&tree->pids, record_number(record, "pid"), node);
    if (!process)
        return false;
    process->exec = exec;
    process->parent = record_number(record, "parent");
    /* Its ancestors count as used, so that a script outlasts the build that it waits for. */
    for (unsigned i = 0; i < DEPTH_MAX && process && process->parent; i++)
        process = index_find(&tree->pids, process->parent);
    return true;
}

/* Traffic that names no process goes to the only command that runs, which `is_guess` marks. */
static struct tree_node *find_sender(struct command_tree *tree, const struct record *record,
                                     bool *is_guess)
{
    const struct invocation call = {TREE_PROGRAM, NULL, record_text(record, "program"), "", false};
    const struct tree_reference *conn = index_find(&tree->conns, record_number(record, "conn"));
    struct tree_node *node = find_process(tree, record, "pid");
    uint64_t exec = record_number(record, "exec");

    if (node)
        return node;
    if (conn && record_is(record, "request"))
        return conn->node;
    if (!exec && !record_number(record, "pid") && tree->has_execs) {
        *is_guess = tree->running == 1;
        exec = *is_guess ? tree->running_xor : UINT64_MAX;
    }
    node = find_command(tree, exec);
    return node && call.program[0] ? place_program(tree, node, &call) : node;
}

static struct tree_node *place_host(struct command_tree *tree, struct tree_node *sender,
                                    enum tree_kind kind, const struct record *record, bool is_guess)
{
    AUTO_BUFFER struct buffer name = buffer_make(WORDS_MAX), words = buffer_make(WORDS_MAX);
    const char *reason = kind >= TREE_OBSERVED ? record_text(record, "reason") : "";
    struct tree_node *node;
    uint64_t key;

    describe_destination(&name, record);
    key = hash_bytes(buffer_view(&name), hash_text(reason, is_guess));
    node = find_child(tree, sender, kind, FOLD_SAME, key);
    if (node)
        return node;
    if (buffer_length(&name) == 0)
        return rest_of(tree, sender, kind, "(host not known)");
    if (sender->child_counts[kind] >= NODE_HOSTS_MAX || tree->hosts >= HOSTS_MAX)
        return rest_of(tree, sender, kind, "(other hosts)");
    describe_word(&words, buffer_view(&name));
    if (name.failed || words.failed)
        return NULL;
    node = add_child(tree, sender, kind, FOLD_SAME, key, buffer_view(&words));
    return node && (!reason[0] || add_note(node, "", reason)) &&
                   (!is_guess || add_note(node, "sender ", "unknown"))
               ? node
               : NULL;
}

static bool add_verdict(struct command_tree *tree, const struct record *record)
{
    const char *verdict = record_text(record, "verdict");
    enum tree_kind kind = strcmp(verdict, "deny") == 0      ? TREE_DENIED
                          : strcmp(verdict, "observe") == 0 ? TREE_OBSERVED
                          : record_text(record, "error")[0] ? TREE_FAILED
                                                            : TREE_REACHED;
    bool is_connect = record_is(record, "connect"), is_guess = false;
    uint64_t conn = record_number(record, "conn");
    struct tree_node *sender, *host;

    if ((kind >= TREE_OBSERVED ? record_repeats_denial(record, &tree->denied_conn) : !is_connect) ||
        (!command_tree_has_commands(tree) && !record_number(record, "pid")))
        return true;
    sender = find_sender(tree, record, &is_guess);
    host = sender ? place_host(tree, sender, kind, record, is_guess) : NULL;
    if (!host)
        return false;
    count(&host->count, record_count(record));
    return !is_connect || !conn || !record_number(record, "pid") ||
           index_set(&tree->conns, conn, sender);
}

bool command_tree_ends_at(const struct command_tree *tree, const struct record *record)
{
    return !record_is_late(record) && !record_is(record, "seal") &&
           (record_is(record, "start") ||
            strncmp(record_text(record, "sandbox"), tree->sandbox, sizeof(tree->sandbox) - 1) != 0);
}

bool command_tree_add(struct command_tree *tree, const struct record *record)
{
    uint64_t exec = record_number(record, "exec");

    if (command_tree_ends_at(tree, record)) {
        command_tree_free(tree);
        snprintf(tree->sandbox, sizeof(tree->sandbox), "%s", record_text(record, "sandbox"));
    }
    if (!tree->root &&
        !(tree->root = add_child(tree, NULL, TREE_COMMAND, FOLD_REST, 0, cursor_from_string(""))))
        return false;
    tree->has_execs |= exec > 0;
    if (record_text(record, "verdict")[0] && !record_is_service(record))
        return add_verdict(tree, record);
    if (record_is(record, "spawn"))
        return add_spawn(tree, record);
    if (record_is(record, "exec") && exec)
        return add_command(tree, record, exec, record_text(record, "cwd"));
    if (record_is(record, "exit") && exec)
        return add_exit(tree, record, exec);
    if (record_is(record, "start")) {
        tree->is_traced = json_is_true(record_member(record, "trace"));
        tree->root->cwd_hash = hash_text(record_text(record, "workspace"), 0);
        return add_command(tree, record, 0, "");
    }
    if (record_is(record, "end")) {
        json_decref(tree->end);
        tree->end = json_incref(record_tree(record));
        return add_exit(tree, record, 0);
    }
    return true;
}

bool command_tree_has_commands(const struct command_tree *tree)
{
    return tree->root && (!STAILQ_EMPTY(&tree->root->children) || tree->unrecorded);
}

static void free_reference(struct table_entry *entry)
{
    free(CONTAINER_OF(entry, struct tree_reference, entry));
}

void command_tree_free(struct command_tree *tree)
{
    table_free(&tree->nodes, free_node);
    table_free(&tree->pids.table, free_reference);
    table_free(&tree->execs.table, free_reference);
    table_free(&tree->conns.table, free_reference);
    json_decref(tree->end);
    *tree = (struct command_tree){0};
}
