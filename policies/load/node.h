/*
 * A YAML document as a tree. It has no aliases, anchors or tags, so each value is written where it
 * counts, and the tree is never larger than a multiple of the text.
 */
#pragma once

#include "policies/load/source.h"

enum {
    NODE_DEPTH_MAX = 16,
    NODE_COUNT_MAX = 2000000, /* two bytes of text can make a node of seventy */
};

enum node_kind {
    NODE_NULL, /* nothing at all, or an unquoted ~ or null */
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    struct position position;
    char *text;            /* of a scalar or a null: UTF-8 with no NUL */
    struct node *children; /* for a map, keys and values in turn; keys always have text */
    size_t count;
};

#define AUTO_NODE CLEANUP(node_free)

/*
 * Parses decoded text into a zeroed `root`, which the caller frees whatever the result. An empty
 * document is a null. On failure, `*fault` is where the error lies.
 */
bool node_parse(struct cursor text, struct node *root, struct position *fault, struct error *error);

void node_free(struct node *node);

/* Empty for a list or a map. */
static inline struct cursor node_text(const struct node *node)
{
    return cursor_from_string(node->text ? node->text : "");
}
