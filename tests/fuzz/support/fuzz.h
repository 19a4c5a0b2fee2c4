/* What the harnesses share. A property that does not hold is a failed assert. */
#pragma once

#include <assert.h>

#include "base/buffer.h"
#include "policies/load/load.h"
#include "proxy/auth/keyring.h"
#include "proxy/wire/http_body.h"

/* Each harness defines this. */
void fuzz(struct cursor input);

#define SCRATCH(name) AUTO_BUFFER struct buffer name = buffer_make(POLICY_TEXT_MAX)

bool same(struct cursor a, struct cursor b);
bool holds(struct cursor bytes, const char *text);
bool is_utf8(struct cursor text);

/* The size of the next piece to cut the input into. The same input is always cut the same way. */
size_t piece_size(void);

/* Takes what comes before the next line of "====", or all that is left. */
struct cursor take_part(struct cursor *input);

/* Takes as much of a body as there is, and appends its content. */
enum parse take_body(struct http_body *body, struct cursor *input, struct buffer *content);

struct policy *must_parse_policy(const char *text);
void add_key(struct buffer *keyring, enum key_kind kind, const char *name, struct cursor value);
