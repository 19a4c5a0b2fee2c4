/* Base64 (RFC 4648), in its standard form with padding, or its URL-safe form without. */
#pragma once

#include "base/buffer.h"

enum base64_form {
    BASE64_STANDARD,
    BASE64_URL,
};

void base64_encode(struct cursor bytes, enum base64_form form, struct buffer *text);

/* Takes only what base64_encode would have written, so no two texts mean the same bytes. */
bool base64_decode(struct cursor text, enum base64_form form, struct buffer *bytes);
