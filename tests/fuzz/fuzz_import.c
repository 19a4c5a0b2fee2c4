/* Whatever a file holds, and whatever it is read as, what comes of it is a policy that loads. */
#include "policies/load/load.h"
#include "policies/tools/import.h"
#include "tests/fuzz/support/fuzz.h"

void fuzz(struct cursor input)
{
    static const char *const formats[] = {
        NULL,   "claude-code",     "gh-aw",       "harden-runner", "hosts",    "init-firewall",
        "list", "sandbox-runtime", "smokescreen", "squid",         "tinyproxy"};

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
        AUTO_IMPORT struct imported import = {0};
        struct error error = {0};
        struct policy *policy;

        if (!import_read("file", input, formats[i], &import, &error)) {
            assert(error.message[0] && !strpbrk(error.message, "\x1b\r\n"));
            continue;
        }
        import_write(&import, "file", &text);
        policy = must_parse_policy(buffer_string(&text));
        /* Nothing gets in by way of a comment or a quote. */
        assert(policy->network.allow_count == import.lists[IMPORT_ALLOW].count ||
               import.lists[IMPORT_USE].count > 0);
        assert(policy->mode == MODE_ENFORCE && policy->role_count == import.role_count);
        policy_free(policy);
    }
}
