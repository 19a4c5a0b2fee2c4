/*
 * Changes the lists of a policy in its own text, so that comments, layout and encoding stay. Each
 * change is parsed again, and is refused unless it is the only difference. No file is opened.
 */
#pragma once

#include "base/list.h"
#include "policies/load/node.h"
#include "policies/rule.h"

#define AUTO_EDITOR CLEANUP(editor_free)

enum editor_list {
    EDITOR_ALLOW,
    EDITOR_DENY,
    EDITOR_USE,
    EDITOR_LISTS,
};

enum editor_encoding {
    EDITOR_UTF8,
    EDITOR_UTF16_LITTLE,
    EDITOR_UTF16_BIG,
};

struct editor {
    struct buffer text; /* UTF-8, with no byte order mark */
    struct node root;
    enum editor_encoding encoding;
    bool has_mark;
    const char *newline;
};

/* The caller frees the zeroed `editor` whatever the result. */
bool editor_open(struct editor *editor, struct cursor bytes, struct error *error);
void editor_free(struct editor *editor);

/*
 * Whether the list has `item`, in any spelling: case, a trailing dot or a URL makes no difference.
 * A rule that is written as a map goes by the text that the log shows for it.
 */
bool editor_has(const struct editor *editor, enum editor_list list, const char *item);

/* editor_has and editor_remove pass over restricted rules: to remove one can grant more, not less.
 */
bool editor_has_restricted(const struct editor *editor, const char *item);
bool editor_narrows(const struct editor *editor, const char *item); /* the same, but no fallback */

/* After a failure the text is not to be saved. editor_remove takes all that editor_has finds. */
bool editor_add(struct editor *editor, enum editor_list list, const struct strings *items,
                struct error *error);
bool editor_remove(struct editor *editor, enum editor_list list, const char *item,
                   struct error *error);

/* editor_add for any list: `keys` lead to it, and end with a NULL. */
bool editor_append(struct editor *editor, const char *const *keys, const struct strings *items,
                   struct error *error);
const char *const *editor_keys(enum editor_list list);

/* The text, in the encoding that it came in. */
void editor_write(const struct editor *editor, struct buffer *bytes);

/* Reads `text` into a zeroed rule, which the caller frees whatever the result. */
bool editor_read_rule(const char *text, enum editor_list list, struct rule *rule,
                      struct error *error);

/* How to write a rule from editor_read_rule: its text, or a URL where that sets the protocol. */
bool editor_spell_rule(const struct rule *rule, struct strings *items);
