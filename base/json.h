/*
 * Writes compact JSON into a buffer, whose `failed` flag reports any error. Pass a NULL key for an
 * array's element or the outermost value. Keys are trusted; strings are not, and come out as valid
 * UTF-8 with every control character escaped, whatever went in.
 */
#pragma once

#include "base/buffer.h"
#include "base/list.h"

void json_open_object(struct buffer *out, const char *key);
void json_close_object(struct buffer *out);
void json_open_array(struct buffer *out, const char *key);
void json_close_array(struct buffer *out);

void json_add_text(struct buffer *out, const char *key, struct cursor value);
void json_add_string(struct buffer *out, const char *key, const char *value);
void json_add_strings(struct buffer *out, const char *key, const struct strings *values);
void json_add_number(struct buffer *out, const char *key, uint64_t value);
void json_add_bool(struct buffer *out, const char *key, bool value);

/* A value that is already JSON; and any number of members that already are. */
void json_add_raw(struct buffer *out, const char *key, struct cursor value);
void json_add_members(struct buffer *out, struct cursor members);
