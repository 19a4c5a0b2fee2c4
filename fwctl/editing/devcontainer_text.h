/* The shell commands, variables and Dockerfiles of a dev container. No file is opened. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/list.h"

/* Whether a word names a script that sets up a firewall, such as /usr/bin/init-firewall.sh. */
bool text_names_firewall(struct cursor word);

/* If a command of these words only runs such a script, as with `sudo SCRIPT`: that word, else 0. */
const char *text_firewall_call(const struct strings *words);

/*
 * Writes a shell command less each call of such a script, and adds those scripts. False if a call
 * may be left, as in a condition, or if there is no memory.
 */
bool text_drop_firewall(struct cursor command, struct buffer *rest, struct strings *scripts);

/*
 * Expands $NAME, ${NAME}, ${NAME:-DEFAULT} and ${localEnv:NAME:DEFAULT} from the object `values`.
 * False if one has no value, and so is left out.
 */
bool text_expand(struct cursor text, const json_t *values, struct buffer *out);

/*
 * A Dockerfile's stage `target`, or its last for NULL, as an object: "image" is what it is built
 * on, and "user" is its last USER, if it has one that can be told. `arguments` may be NULL.
 */
json_t *text_dockerfile_stage(struct cursor text, const char *target, json_t *arguments);

/* How long the source is in a volume's SOURCE:TARGET, whose variables may hold colons. */
size_t text_source_length(struct cursor volume);
