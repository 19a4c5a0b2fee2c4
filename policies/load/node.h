/*
 * A YAML document as a tree that knows where each value lies in the text, for the loader's errors
 * and the editor's changes. It has no aliases, anchors or tags, so each value is written where it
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
    enum node_kind kind : 8;
    bool is_flow; /* in brackets or braces */
    char quote;   /* around a scalar, or 0 */
    struct position position;
    uint32_t start, end; /* in bytes; a block list or map ends where its last value does */
    uint32_t count;
    struct node *children; /* for a map, keys and values in turn; keys always have text */
    char *text;            /* of a scalar or a null: UTF-8 with no NUL */
};

#define AUTO_NODE CLEANUP(node_free)

/*
 * Parses UTF-8 text into a zeroed `root`, which the caller frees whatever the result. An empty
 * document is a null. On failure, `*fault` is where the error lies.
 */
bool node_parse(struct cursor text, struct node *root, struct position *fault, struct error *error);

void node_free(struct node *node);

/* The value of `key`, in any case; NULL if `map` is NULL, is no map, or lacks it. */
const struct node *node_member(const struct node *map, const char *key);

/* Empty for a list or a map. */
static inline struct cursor node_text(const struct node *node)
{
    return cursor_from_string(node->text ? node->text : "");
}
