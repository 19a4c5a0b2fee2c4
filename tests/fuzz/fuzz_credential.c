/* A file that is to be copied into a sandbox's home. */
#include "base/credential.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz(struct cursor input)
{
    SCRATCH(longer);

    assert(credential_in_text(input, true) || !credential_in_text(input, false));
    buffer_append_cursor(&longer, input);
    buffer_append_string(&longer, "\n-----BEGIN PRIVATE KEY-----\n");
    assert(longer.failed || credential_in_text(buffer_view(&longer), false));
}
