/* The lines, fields and lists that HTTP/1.1 heads are made of (RFC 9110 §5). */
#pragma once

#include "base/buffer.h"

/* Takes a line that ends in CRLF, and drops that. */
bool http_take_line(struct cursor *head, struct cursor *line);

/* Takes "HTTP/1.0" or "HTTP/1.1". */
bool http_take_version(struct cursor *line, unsigned *minor);

bool http_take_list_item(struct cursor *list, struct cursor *item);
bool http_list_has(struct cursor list, const char *wanted);

/* Splits a line that has no line end. */
bool http_split_field(struct cursor line, struct cursor *name, struct cursor *value);

/* Takes the next of a parsed request's `fields`. */
bool http_take_field(struct cursor *fields, struct cursor *name, struct cursor *value);

void http_append_field(struct buffer *head, struct cursor name, struct cursor value);

/* Compares as CGI servers do: in any case, and with "_" and "." the same as "-". */
bool http_name_is(struct cursor name, const char *wanted);
