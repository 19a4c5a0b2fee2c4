/*
 * What one sandbox ran: its commands, the programs under each, and the hosts under each program.
 * Repeats are folded as they are read, and ever more coarsely as the tree fills, so it is bounded
 * and every record still counts somewhere. A node hangs only from an older one, so no log can make
 * a cycle.
 */
#pragma once

#include <sys/queue.h>

#include "audit/read/reader.h"
#include "base/table.h"

enum {
    TREE_TEXT_MAX = 1000,
    TREE_PATH_MAX = 256,
    TREE_EXITS_MAX = 6,
};

/* A node's children are shown in this order. */
enum tree_kind {
    TREE_REACHED,
    TREE_FAILED, /* allowed, but no connection was made */
    TREE_OBSERVED,
    TREE_DENIED,
    TREE_PROGRAM,
    TREE_COMMAND,
    TREE_KINDS
};

/* What the records of a node have in common. */
enum tree_fold {
    FOLD_SAME,
    FOLD_PROGRAM, /* but perhaps not the arguments */
    FOLD_REST,    /* nothing */
};

struct tree_exit {
    uint64_t code, count;
    bool timed_out;
};

struct tree_node {
    struct table_entry entry;
    STAILQ_ENTRY(tree_node) link;
    STAILQ_HEAD(, tree_node) children;
    struct tree_node *command; /* that it is under, or itself */
    enum tree_kind kind;
    enum tree_fold fold;
    unsigned depth;
    unsigned child_counts[TREE_KINDS];
    uint64_t count;
    uint64_t program_hash, cwd_hash;
    bool is_cut;
    char *text, *note; /* quoted, but not escaped; `note` may be NULL */

    /* Of a command. */
    char started[sizeof("2026-12-25T05:55:32")];
    uint64_t first_exec, last_exec;
    unsigned programs;
    uint64_t exited;
    struct tree_exit exits[TREE_EXITS_MAX];
};

/* From a pid, or the number of an exec or a connection, to its node. Forgets the longest unused. */
struct tree_index {
    struct table table;
    TAILQ_HEAD(, tree_reference) by_use;
};

/* Zeroed is empty. It must not be moved. */
struct command_tree {
    char sandbox[64];
    struct tree_node *root, *latest; /* the commands' parent, and the last that began */
    struct table nodes;
    size_t programs, hosts;
    struct tree_index pids, execs, conns;
    uint64_t running, running_xor; /* of their numbers, which gives that of the only one */
    uint64_t denied_conn;
    uint64_t unrecorded; /* programs that the log only counts */
    bool is_traced, has_execs, is_abridged;
    json_t *end;
};

/* Whether the record is another sandbox's, so that command_tree_add would empty the tree first. */
bool command_tree_ends_at(const struct command_tree *tree, const struct record *record);

/* Takes a record that is a JSON object. False if memory ran out. */
bool command_tree_add(struct command_tree *tree, const struct record *record);

/* Leaves it empty. */
void command_tree_free(struct command_tree *tree);

/* `text` and `note` come from the log, so whoever shows them must escape them. */
struct tree_line {
    unsigned depth;
    enum tree_kind kind;
    const char *label; /* our own word, or "" */
    const char *text, *note;
};

typedef void tree_visitor(void *context, const struct tree_line *line);

/* These give the lines of the commands, and of the files that changed. False if memory ran out. */
bool command_tree_show(const struct command_tree *tree, tree_visitor *visit, void *context);
bool command_tree_show_files(const struct command_tree *tree, tree_visitor *visit, void *context);

bool command_tree_has_commands(const struct command_tree *tree);
bool command_tree_has_files(const struct command_tree *tree);

/* A sentence of our own on what the tree lacks, or NULL. */
const char *command_tree_caveat(const struct command_tree *tree);
