/* devcontainer.json, and the commands and Dockerfile that it names. */
#include "fwctl/editing/devcontainer_text.h"
#include "fwctl/editing/jsonc.h"
#include "tests/fuzz/support/fuzz.h"

static void check_rewrite(struct cursor text, struct cursor other)
{
    struct error error;
    json_auto_t *old = jsonc_parse(text, &error), *wanted = jsonc_parse(other, &error);
    json_auto_t *result = NULL;
    struct cursor changed;
    SCRATCH(commented);
    SCRATCH(out);

    if (!old)
        return;
    assert(jsonc_rewrite(text, old, &out, &error) && same(buffer_view(&out), text));
    /* Indentation can make a new value far longer than it was. */
    if (!wanted || text.length * other.length > JSONC_MAX / 4)
        return;
    buffer_printf(&commented, "%.*s\n// last", CURSOR_PRINT(text));
    buffer_truncate(&out, 0);
    assert(jsonc_rewrite(buffer_view(&commented), wanted, &out, &error));
    changed = buffer_view(&out);
    result = jsonc_parse(changed, &error);
    assert(json_equal(result, wanted) && cursor_skip_suffix(&changed, "\n// last"));
}

static void check_command(struct cursor command)
{
    CLEANUP(strings_free) struct strings scripts = {0};
    SCRATCH(rest);

    text_drop_firewall(command, &rest, &scripts);
    assert(scripts.count > 0 ? buffer_length(&rest) < command.length
                             : same(buffer_view(&rest), command));
}

void fuzz(struct cursor input)
{
    struct cursor first = take_part(&input);

    check_rewrite(first, input);
    check_command(first);
    json_decref(text_dockerfile_stage(first, NULL, NULL));
    assert(text_source_length(first) <= first.length);
}
