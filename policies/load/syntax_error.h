/*
 * Says why text is not the YAML that its author meant, by looking at the line itself. Each function
 * sets the error and returns false.
 */
#pragma once

#include <yaml.h>

#include "policies/load/source.h"

static inline struct position position_from_mark(yaml_mark_t mark)
{
    return (struct position){(unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

/* For a parser that has failed. */
bool syntax_error_explain(const yaml_parser_t *parser, struct cursor text, struct position *fault,
                          struct error *error);

/* For a value that starts with a star. */
bool syntax_error_alias(struct cursor text, struct position fault, struct error *error);

/* For a list or a map where a key should be. */
bool syntax_error_key(struct cursor text, struct position *fault, struct error *error);
