/* Guesses at what is a credential. They err towards yes. */
#pragma once

#include "base/cursor.h"

/*
 * For a file name: NULL if such files hold no credential; else what one that does has in it, which
 * is "" if they all do.
 */
const char *credential_mark_of_file(const char *name);

/* Whether a setting or variable of this name holds one, as "apiKey" and "NPM_TOKEN" do. */
bool credential_is_key(struct cursor name);

/*
 * Whether `text` has a private key, a token of a known form, a URL with a password, or a value for
 * such a key. In prose and code, that value must look random. With `is_settings` any will do, as
 * will a long value in a table of variables or headers.
 */
bool credential_in_text(struct cursor text, bool is_settings);
