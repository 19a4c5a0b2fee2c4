/* Keeps credentials out of the command lines that are logged. */
#pragma once

#include "proxy/auth/keyring.h"

/*
 * As json_add_text, for the first `limit` bytes of `text`. Each value in `keyring` and each URL's
 * login becomes "***", also if it only begins in those bytes. A part of a value is never masked by
 * itself: whoever can both choose the text and read the log could then guess it byte by byte.
 */
void mask_add_text(struct buffer *json, const char *key, struct cursor text, size_t limit,
                   struct cursor keyring);
