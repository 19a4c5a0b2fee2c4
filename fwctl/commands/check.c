/* fwctl check: validates a policy, and warns of what is risky in it. */
#include <jansson.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/path.h"
#include "base/quote.h"
#include "fwctl/commands/commands.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "launcher/prepare.h"
#include "policies/load/ceilings.h"
#include "policies/load/load.h"
#include "policies/tools/json_schema.h"
#include "policies/tools/lint.h"

enum {
    SCHEMA_MAX = 1 << 20
};

static int fail_for_memory(void)
{
    say("out of memory");
    return EXIT_FAILURE;
}

static int print_schema(void)
{
    AUTO_BUFFER struct buffer text = buffer_make(SCHEMA_MAX);
    json_auto_t *schema = NULL;

    json_schema_format(&text);
    schema = json_loads(buffer_string(&text), 0, NULL);
    if (!schema)
        return fail_for_memory();
    if (json_dumpf(schema, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) < 0 && !ferror(stdout))
        return fail_for_memory();
    putchar('\n');
    return EXIT_SUCCESS;
}

static int print_effective(const struct policy *policy)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);

    policy_format(policy, &text);
    CEILINGS_FOREACH(ceiling, &policy->ceilings) {
        AUTO_BUFFER struct buffer keys = buffer_make(POLICY_TEXT_MAX);
        struct cursor lines, line;

        ceiling_format(ceiling, &keys);
        text.failed |= keys.failed;
        buffer_printf(&text, "# under the ceiling %s:\n",
                      printable(cursor_from_string(ceiling->path)).text);
        for (lines = buffer_view(&keys); cursor_take_until(&lines, '\n', &line);)
            buffer_printf(&text, "#   %.*s\n", CURSOR_PRINT(line));
    }
    if (text.failed)
        return fail_for_memory();
    fputs(buffer_string(&text), stdout);
    return EXIT_SUCCESS;
}

static void show_role(const struct role *role)
{
    size_t allows = role->own.allow_count, denies = role->own.deny_count;

    show("role %s: %zu more allow rule%s, %zu more deny rule%s", role->name, allows, plural(allows),
         denies, plural(denies));
}

static int print_summary(const struct policy *policy, size_t warnings)
{
    size_t allows = policy->network.allow_count, denies = policy->network.deny_count;

    for (size_t i = 0; i < policy->sources.count; i++)
        show("read %s", policy->sources.items[i]);
    CEILINGS_FOREACH(ceiling, &policy->ceilings)
        show("ceiling %s%s", ceiling->path,
             ceiling->bounds_hosts ? "" : ", which has no network.allow, and so bounds no host");
    for (size_t i = 0; i < policy->role_count; i++)
        show_role(&policy->roles[i]);
    show("valid: mode %s, %zu allow rule%s, %zu deny rule%s, %zu warning%s",
         mode_name(policy->mode), allows, plural(allows), denies, plural(denies), warnings,
         plural(warnings));
    return EXIT_SUCCESS;
}

static void say_warning(const struct lint_warning *warning)
{
    if (warning->line)
        say("%s:%u: warning: %s [%s]", warning->source, warning->line, warning->text,
            warning->name);
    else
        say("%s: warning: %s [%s]", warning->source, warning->text, warning->name);
}

static int check(const struct options *options, const struct policy *policy)
{
    AUTO_FREE char *home = folder_home();
    AUTO_FREE char *workspace = getcwd(NULL, 0);
    struct lint lint = {.policy = policy,
                        .home = home,
                        .workspace = workspace,
                        .expand = path_expand,
                        .report = say_warning};
    struct error error;
    int status;

    if (!prepare_check_grants(policy, &error))
        return command_fail(EXIT_USAGE, &error);
    if (!lint_policy(&lint))
        return fail_for_memory();
    status = options->effective ? print_effective(policy) : print_summary(policy, lint.count);
    return options->strict && lint.count > 0 ? EXIT_FAILURE : status;
}

static struct policy *load(const struct options *options, bool *is_trusted, struct error *error)
{
    CLEANUP(strings_free) struct strings files = {0};
    struct options with_file = *options;
    bool is_listed = true;

    for (size_t i = 0; is_listed && i < options->policy_files.count; i++)
        is_listed = strings_add(&files, options->policy_files.items[i]);
    if (!is_listed || (options->operands[0] && !strings_add(&files, options->operands[0]))) {
        error_no_memory(error);
        return NULL;
    }
    with_file.policy_files = files;
    return layers_load_any(options_layers(&with_file), is_trusted, error);
}

int command_check(const struct options *options)
{
    struct policy *policy;
    struct error error;
    bool is_trusted;
    int status;

    if (options->schema)
        return print_schema();
    policy = load(options, &is_trusted, &error);
    if (!policy)
        return command_fail(EXIT_USAGE, &error);
    if (!is_trusted)
        say("this project's policy is untrusted, so nothing will run under it; to accept it: fwctl "
            "trust");
    status = check(options, policy);
    policy_free(policy);
    return status;
}
