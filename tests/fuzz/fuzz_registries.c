/* The settings of package clients, as the user's own and as a project's. */
#include "fwctl/editing/registries.h"
#include "policies/tools/editor.h"
#include "tests/fuzz/support/fuzz.h"

static void check(const char *client, struct cursor text, bool is_project, struct buffer *rules)
{
    CLEANUP(registries_free) struct registries found = {0};

    assert(registries_parse(registries_client(client), text,
                            (struct registries_source){"file", is_project}, &found));
    assert(found.count <= REGISTRIES_MAX + 1);
    for (size_t i = 0; i < found.count; i++) {
        const struct registry *registry = &found.items[i];
        AUTO_RULE struct rule rule = {0};
        struct error error;

        assert(editor_read_rule(registry->rule, EDITOR_ALLOW, &rule, &error));
        assert(!strpbrk(registry->rule, "*@ \n"));
        assert(!is_project || registry->is_doubtful ||
               (rule.kind == RULE_EXACT && !rule.is_private));
        for (size_t j = 0; j < i; j++)
            assert(strcmp(found.items[j].rule, registry->rule) != 0);
        buffer_printf(rules, "%s\n", registry->rule);
    }
}

void fuzz(struct cursor input)
{
    static const char *const clients[] = {"npm", "pip", "conda", "apt"};

    for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
        SCRATCH(one);
        SCRATCH(other);

        setenv("FUZZ_VARIABLE", "one", 1);
        check(clients[i], input, true, &one);
        setenv("FUZZ_VARIABLE", "other", 1);
        check(clients[i], input, true, &other);
        assert(same(buffer_view(&one), buffer_view(&other)));
        check(clients[i], input, false, &other);
    }
}
