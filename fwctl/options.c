#include "fwctl/options.h"

enum option_kind {
    KIND_SWITCH,      /* sets a bool */
    KIND_TEXT,        /* sets a string, once */
    KIND_LIST,        /* adds to a struct strings */
    KIND_POLICY_FLAG, /* is passed to the policy loader */
};

#define SWITCH(member) KIND_SWITCH, offsetof(struct options, member)
#define TEXT(member)   KIND_TEXT, offsetof(struct options, member)
#define LIST(member)   KIND_LIST, offsetof(struct options, member)
#define POLICY_FLAG    KIND_POLICY_FLAG, 0
#define EVERY_GROUP    (~0U)

static const struct option {
    const char *name;
    const char *value;
    unsigned groups;
    enum option_kind kind;
    size_t offset;
    const char *help;
} table[] = {
    /* clang-format off */
    {"policy", "FILE", OPTIONS_POLICY, LIST(policy_files), "load this policy; the flags below add to it"},
    {"allow", "RULE", OPTIONS_POLICY, POLICY_FLAG, "allow HOST, HOST:PORT, '*.HOST' or ADDRESS/BITS:PORT"},
    {"deny", "RULE", OPTIONS_POLICY, POLICY_FLAG, "deny it, whatever allows it"},
    {"allow-file", "FILE", OPTIONS_POLICY, POLICY_FLAG, "allow the rules in FILE, one a line"},
    {"use", "FILE", OPTIONS_POLICY, POLICY_FLAG, "include another policy"},
    {"mode", "MODE", OPTIONS_POLICY, POLICY_FLAG, "enforce"},
    {"resolver", "ADDR[:PORT]", OPTIONS_POLICY, POLICY_FLAG, "ask this DNS server, not the host's"},
    {"read", "PATH", OPTIONS_RUN, POLICY_FLAG, "let the command read PATH"},
    {"write", "PATH", OPTIONS_RUN, POLICY_FLAG, "let the command read and write PATH"},
    {"env", "NAME[=VALUE]", OPTIONS_RUN, POLICY_FLAG, "pass a variable in, or set it"},
    {"log", "FILE", OPTIONS_RECORD, TEXT(log), "append the audit log to FILE"},
    {"name", "NAME", OPTIONS_RECORD, TEXT(name), "give the sandbox a name"},
    {"fail-on-deny", NULL, OPTIONS_RUN, SWITCH(fail_on_deny), "exit 123 if it succeeds after a denial"},
    {"quiet", NULL, OPTIONS_RUN, SWITCH(quiet), "print no denials; they are still logged"},
    {"help", NULL, EVERY_GROUP, SWITCH(help), "show this"},
    /* clang-format on */
};

static bool is_taken(const struct option *option, unsigned groups)
{
    return option->groups == EVERY_GROUP || option->groups & groups;
}

static const struct option *find(struct cursor name, unsigned groups)
{
    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        if (is_taken(&table[i], groups) && cursor_equals(name, table[i].name))
            return &table[i];
    return NULL;
}

static bool store(const struct option *option, const char *value, struct options *options,
                  struct error *error)
{
    void *member = (char *)options + option->offset;
    struct policy_flag *flag;

    switch (option->kind) {
    case KIND_SWITCH:
        *(bool *)member = true;
        return true;
    case KIND_TEXT:
        if (*(const char **)member)
            return error_set(error, "--%s was given twice", option->name);
        *(const char **)member = value;
        return true;
    case KIND_LIST:
        return strings_add(member, value) || error_no_memory(error);
    default:
        flag = ARRAY_PUSH(options->policy_flags, options->policy_flag_count);
        if (flag)
            *flag = (struct policy_flag){option->name, value};
        return flag || error_no_memory(error);
    }
}

/* Takes "--name", "--name=value" or "--name value", and moves `*arguments` past it. */
static bool take_option(char ***arguments, unsigned groups, struct options *options,
                        struct error *error)
{
    const char *argument = *(*arguments)++, *value = strchr(argument, '=');
    struct cursor name = cursor_make(argument, strcspn(argument, "="));
    const struct option *option;

    if (strcmp(argument, "-h") == 0)
        name = cursor_from_string("--help");
    option = cursor_skip_prefix(&name, "--") ? find(name, groups) : NULL;
    if (!option)
        return error_set(error, "unknown option %.*s", (int)strcspn(argument, "="), argument);
    if (!option->value)
        return value ? error_set(error, "--%s takes no value", option->name)
                     : store(option, NULL, options, error);
    if (value)
        value++;
    else if (**arguments && strncmp(**arguments, "--", 2) != 0)
        value = *(*arguments)++;
    if (!value || value[0] == '\0')
        return error_set(error, "--%s needs a value: --%s %s", option->name, option->name,
                         option->value);
    return store(option, value, options, error);
}

bool options_parse(char **arguments, unsigned groups, struct options *options, struct error *error)
{
    *options = (struct options){0};
    while (*arguments && arguments[0][0] == '-' && arguments[0][1] != '\0') {
        if (strcmp(*arguments, "--") == 0) {
            arguments++;
            break;
        }
        if (!take_option(&arguments, groups, options, error))
            return false;
    }
    options->operands = arguments;
    return true;
}

void options_free(struct options *options)
{
    strings_free(&options->policy_files);
    free(options->policy_flags);
}

void options_print_help(FILE *out, unsigned groups)
{
    for (const struct option *option = table; option < table + ARRAY_SIZE(table); option++) {
        char usage[64];

        snprintf(usage, sizeof(usage), "--%s %s", option->name, option->value ?: "");
        if (is_taken(option, groups))
            fprintf(out, "  %-24s %s\n", usage, option->help);
    }
}
