#include "fwctl/options/options.h"

#include "base/units.h"
#include "policies/load/load.h"

enum option_kind {
    KIND_SWITCH,      /* sets a bool */
    KIND_TEXT,        /* sets a string, once */
    KIND_NUMBER,      /* sets a uint64_t, from 1 to INT32_MAX */
    KIND_SIZE,        /* sets a uint64_t, from a size with or without a unit */
    KIND_LIST,        /* adds to a struct strings */
    KIND_POLICY_FLAG, /* is passed to the policy loader */
};

#define SWITCH(member) KIND_SWITCH, offsetof(struct options, member)
#define TEXT(member)   KIND_TEXT, offsetof(struct options, member)
#define NUMBER(member) KIND_NUMBER, offsetof(struct options, member)
#define SIZE(member)   KIND_SIZE, offsetof(struct options, member)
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
    {"policy", "FILE", OPTIONS_POLICY, LIST(policy_files),
     "load this policy; the flags below add to it"},
    {"allow", "RULE", OPTIONS_POLICY, POLICY_FLAG,
     "allow HOST, HOST:PORT, '*.HOST' or ADDRESS/BITS:PORT"},
    {"deny", "RULE", OPTIONS_POLICY, POLICY_FLAG, "deny it, whatever allows it"},
    {"allow-file", "FILE", OPTIONS_POLICY, POLICY_FLAG, "allow the rules in FILE, one a line"},
    {"deny-file", "FILE", OPTIONS_POLICY, POLICY_FLAG, "deny those in FILE, or in a hosts file"},
    {"use", "PRESET", OPTIONS_POLICY, POLICY_FLAG, "include a preset, or another policy file"},
    {"mode", "MODE", OPTIONS_POLICY, POLICY_FLAG, "enforce; ask, for `fwctl approve`; or observe"},
    {"resolver", "ADDR[:PORT]", OPTIONS_POLICY, POLICY_FLAG, "ask this DNS server, not the host's"},
    {"ceiling", "FILE", OPTIONS_POLICY | OPTIONS_ALLOW, LIST(ceilings),
     "allow no more than FILE does, whatever the policy says"},
    {"read", "PATH", OPTIONS_RUN, POLICY_FLAG, "let the command read PATH"},
    {"write", "PATH", OPTIONS_RUN, POLICY_FLAG, "let the command read and write PATH"},
    {"copy", "PATH", OPTIONS_RUN, POLICY_FLAG, "give the command a private copy of PATH, in ~"},
    {"hide", "PATH", OPTIONS_RUN, POLICY_FLAG, "keep PATH from the command"},
    {"device", "PATH", OPTIONS_RUN, POLICY_FLAG, "let the command open this device"},
    {"nested", NULL, OPTIONS_RUN, POLICY_FLAG, "let it make sandboxes of its own, as browsers do"},
    {"trace", NULL, OPTIONS_RUN, POLICY_FLAG, "log each program started, and the files changed"},
    {"isolation", "KIND", OPTIONS_RUN | OPTIONS_DOCTOR, POLICY_FLAG,
     "namespaces; or vm, for a kernel of its own"},
    {"root", NULL, OPTIONS_RUN | OPTIONS_DOCTOR, POLICY_FLAG,
     "be root in that guest, on a throw-away system"},
    {"kernel", "FILE", OPTIONS_RUN | OPTIONS_DOCTOR, TEXT(kernel),
     "boot this kernel in the guest, not the host's"},
    {"accel", "NAME", OPTIONS_RUN | OPTIONS_DOCTOR, TEXT(accel),
     "kvm; or tcg, to emulate the guest's CPU"},
    {"workspace", "MODE", OPTIONS_RUN, POLICY_FLAG,
     "write; review, to hold all changes; read; or overlay"},
    {"resume", "SANDBOX", OPTIONS_RUN, TEXT(resume), "go on in the copy that a review kept"},
    {"home", "NAME", OPTIONS_RUN, POLICY_FLAG, "use a home that is kept between runs"},
    {"publish", "[HOST_PORT:]PORT", OPTIONS_RUN, POLICY_FLAG,
     "open this port on localhost; 0:PORT picks a free one"},
    {"memory", "SIZE", OPTIONS_RUN, POLICY_FLAG, "limit memory, as in 4GiB"},
    {"cpus", "COUNT", OPTIONS_RUN, POLICY_FLAG, "limit CPU use, as in 2 or 0.5"},
    {"pids", "COUNT", OPTIONS_RUN, POLICY_FLAG, "limit processes and threads"},
    {"disk", "SIZE", OPTIONS_RUN, POLICY_FLAG, "limit /tmp, the home and an overlay, together"},
    {"timeout", "TIME", OPTIONS_RUN, POLICY_FLAG, "end it after this long, as in 1h30m; exit 124"},
    {"env", "NAME[=VALUE]", OPTIONS_RUN, POLICY_FLAG, "pass a variable in, or set it"},
    {"detach", NULL, OPTIONS_RUN, SWITCH(detach),
     "print the id and return; with no COMMAND, wait for `exec`"},
    {"owner", "PID", OPTIONS_RUN, NUMBER(owner), "end the sandbox when this process ends"},
    {"cwd", "DIR", OPTIONS_EXEC, TEXT(cwd), "start in DIR, not in the workspace"},
    {"env", "NAME[=VALUE]", OPTIONS_EXEC, LIST(environment), "pass a variable in, or set it"},
    {"timeout", "TIME", OPTIONS_EXEC, TEXT(timeout),
     "end all that it started after this long; exit 124"},
    {"status-fd", "N", OPTIONS_RUN | OPTIONS_EXEC, NUMBER(status_fd),
     "write JSON lines there: ready, each denial, and exit or error"},
    {"fail-on-deny", NULL, OPTIONS_RUN | OPTIONS_EXEC, SWITCH(fail_on_deny),
     "exit 123 if it succeeds after a denial"},
    {"fail-on-observe", NULL, OPTIONS_RUN, SWITCH(fail_on_observe),
     "the same, and also if observe mode would have denied something"},
    {"pid", "PID", OPTIONS_TARGET, NUMBER(pid), "the network namespace of this process"},
    {"netns", "PATH", OPTIONS_TARGET, TEXT(netns), "the network namespace at PATH"},
    {"interface", "NAME", OPTIONS_TARGET, TEXT(interface), "the guests behind this tap or bridge"},
    {"devcontainer", NULL, OPTIONS_UP, SWITCH(devcontainer),
     "be the gate, on the host, of this project's dev container"},
    {"accept", "SOCKET", OPTIONS_UP, TEXT(accept),
     "be the gate of the container that connects to SOCKET"},
    {"connect", "SOCKET", OPTIONS_UP, TEXT(connect),
     "in a container with no network, use the gate at SOCKET"},
    {"user", "USER[:GROUP]", OPTIONS_UP, TEXT(user),
     "run COMMAND as this user, with no capabilities"},
    {"workload", "USER", OPTIONS_UP, TEXT(workload),
     "with no COMMAND, who works here: warn of what they can read"},
    {"foreground", NULL, OPTIONS_UP, SWITCH(foreground),
     "stay until SIGTERM, instead of returning"},
    {"watch", NULL, OPTIONS_UP | OPTIONS_SERVE, SWITCH(watch),
     "reload the policy when its files change"},
    {"closed", NULL, OPTIONS_UP, SWITCH(closed), "load no policy at all, and so deny everything"},
    {"listen", "ADDR:PORT", OPTIONS_UP, TEXT(listen),
     "put the explicit proxy here, not at 127.0.0.1:3128"},
    {"listen", "ADDR:PORT", OPTIONS_SERVE, TEXT(listen),
     "take clients here; replicas can share a port"},
    {"token-key", "PUBLIC.pem", OPTIONS_SERVE, LIST(token_keys),
     "demand a token that this key, or another given, signed"},
    {"allow-anonymous", NULL, OPTIONS_SERVE, SWITCH(allow_anonymous),
     "listen beyond loopback with no --token-key"},
    {"tls-cert", "FILE", OPTIONS_SERVE, TEXT(tls_cert), "put the port behind TLS, with this chain"},
    {"tls-key", "FILE", OPTIONS_SERVE, TEXT(tls_key), "that certificate's private key"},
    {"drain-delay", "TIME", OPTIONS_SERVE, TEXT(drain_delay),
     "accept this long after SIGTERM; 2s with --metrics, else 0"},
    {"drain-timeout", "TIME", OPTIONS_SERVE, TEXT(drain_timeout),
     "then wait this long for connections to end, not 30s"},
    {"metrics", "ADDR:PORT", OPTIONS_UP | OPTIONS_SERVE, TEXT(metrics),
     "serve /metrics, /healthz and /readyz here"},
    {"gate-uid", "UID", OPTIONS_UP | OPTIONS_SERVE, NUMBER(gate_uid),
     "run the gate under this uid, not 64990 (64991 for serve)"},
    {"ca-cert", "FILE", OPTIONS_CA, TEXT(ca_cert),
     "inspect TLS with this authority, not a new one"},
    {"ca-key", "FILE", OPTIONS_CA, TEXT(ca_key), "that authority's private key"},
    {"ca-export", "FILE", OPTIONS_CA, TEXT(ca_export),
     "write the certificate that clients must trust to FILE"},
    {"share", "DIR", OPTIONS_UP, TEXT(share),
     "put the workload's denials file, certificates and variables in DIR"},
    {"key-folder", "DIR", OPTIONS_UP | OPTIONS_SERVE, TEXT(key_folder),
     "seal the log with the keys in DIR, not the state folder's"},
    {"messages", "FILE", OPTIONS_UP | OPTIONS_SERVE, TEXT(messages),
     "append messages to FILE; only a failed start prints them too"},
    {"log", "FILE", OPTIONS_RECORD, TEXT(log), "append the audit log to FILE"},
    {"log-max-size", "SIZE", OPTIONS_RECORD, SIZE(log_max_size),
     "rotate the log at this size, not at 1GiB"},
    {"log-keep", "COUNT", OPTIONS_RECORD, NUMBER(log_keep), "keep only so many rotated files"},
    {"name", "NAME", OPTIONS_RECORD, TEXT(name), "give the sandbox a name"},
    {"quiet", NULL, OPTIONS_EXEC, SWITCH(quiet),
     "print no summary; a denied program is still told"},
    {"quiet", NULL, OPTIONS_RECORD, SWITCH(quiet), "print no denials; they are still logged"},
    {"key", "PRIVATE.pem", OPTIONS_TOKEN, TEXT(key), "sign with this Ed25519 key"},
    {"name", "NAME", OPTIONS_TOKEN, TEXT(name), "the client's name, as the log will show it"},
    {"role", "ROLE", OPTIONS_TOKEN, TEXT(role), "one of the policy's roles"},
    {"ttl", "TIME", OPTIONS_TOKEN, TEXT(ttl), "expire after this long, not 1h"},
    {"all", NULL, OPTIONS_STATUS, SWITCH(all), "list past sandboxes too"},
    {"devcontainer", NULL, OPTIONS_INIT, SWITCH(devcontainer),
     "also fence the project's dev container"},
    {"push", NULL, OPTIONS_INIT, SWITCH(push),
     "lend your token for pushing agent/** branches to the remote"},
    {"import", "FILE", OPTIONS_INIT, LIST(imports), "carry over another tool's allowlist"},
    {"format", "NAME", OPTIONS_IMPORT | OPTIONS_INIT, TEXT(format),
     "import as list, hosts, squid, tinyproxy, gh-aw, init-firewall, harden-runner, smokescreen, "
     "sandbox-runtime or claude-code"},
    {"as", "allow|deny", OPTIONS_IMPORT, TEXT(sense), "what a bare list of hosts is for"},
    {"force", NULL, OPTIONS_INIT, SWITCH(force), "replace a policy that is there"},
    {"policy", "FILE", OPTIONS_EDIT | OPTIONS_INIT, LIST(policy_files),
     "write this file, not the project's fwctl.yaml"},
    {"use", "PRESET", OPTIONS_ALLOW, LIST(presets), "add a preset"},
    {"from", "CLIENT", OPTIONS_ALLOW, LIST(from),
     "allow the registries of apt, bun, cargo, conda, go, maven, npm, pip, uv or yarn"},
    {"allow-file", NULL, OPTIONS_TRUST, SWITCH(is_allow_file), "FILE has one rule a line"},
    {"deny-file", NULL, OPTIONS_TRUST, SWITCH(is_deny_file), "FILE has one deny rule a line"},
    {"policy", "FILE", OPTIONS_TRUST, LIST(policy_files), "the same as naming FILE"},
    {"yes", NULL, OPTIONS_TRUST, SWITCH(force), "do not ask, even on a terminal"},
    {"revoke", NULL, OPTIONS_TRUST, SWITCH(revoke), "stop trusting it"},
    {"effective", NULL, OPTIONS_CHECK, SWITCH(effective), "print the merged policy"},
    {"strict", NULL, OPTIONS_CHECK, SWITCH(strict), "exit 1 on a warning"},
    {"schema", NULL, OPTIONS_CHECK, SWITCH(schema), "print the format's JSON Schema, for editors"},
    {"role", "ROLE", OPTIONS_EXPLAIN, TEXT(role), "answer for a client whose token has this role"},
    {"yes", "HOST[:PORT]", OPTIONS_APPROVE, LIST(yes), "allow it for the rest of the run"},
    {"no", "HOST[:PORT]", OPTIONS_APPROVE, LIST(no), "deny it for the rest of the run"},
    {"follow", NULL, OPTIONS_LOG, SWITCH(follow), "or -f: go on until the sandbox ends"},
    {"denied", NULL, OPTIONS_LOG, SWITCH(denied), "show only denials"},
    {"key", "PUBLIC.pem", OPTIONS_KEY, TEXT(key), "trust this key, not your own"},
    {"markdown", NULL, OPTIONS_REPORT, SWITCH(markdown), "print Markdown, for a CI summary"},
    {"stat", NULL, OPTIONS_DIFF, SWITCH(stat), "list the changed files, not their content"},
    {"json", NULL, OPTIONS_DIFF, SWITCH(json), "print that list as one JSON object"},
    {"force", NULL, OPTIONS_APPLY, SWITCH(force), "overwrite files that conflict, and keep a copy"},
    {"older-than", "TIME", OPTIONS_PRUNE, TEXT(older_than),
     "those that ended this long ago, not 30d"},
    {"trust", NULL, OPTIONS_PRUNE, SWITCH(trust), "also trust records whose folder is gone"},
    {"home", "NAME", OPTIONS_PRUNE, LIST(homes), "remove this kept home, and no log"},
    {"project", "DIR", OPTIONS_PRUNE, LIST(projects), "remove this project's history and caches"},
    {"dry-run", NULL, OPTIONS_PRUNE, SWITCH(dry_run), "only list them"},
    {"json", NULL, OPTIONS_JSON, SWITCH(json), "print a JSON object on each line"},
    {"help", NULL, EVERY_GROUP, SWITCH(help), "show this"},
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
    case KIND_NUMBER:
        return (cursor_to_number(cursor_from_string(value), 10, INT32_MAX, member) &&
                *(uint64_t *)member > 0) ||
               error_set(error, "--%s \"%s\": give a whole number above 0", option->name, value);
    case KIND_SIZE:
        return (size_parse(cursor_from_string(value), INT64_MAX, member) &&
                *(uint64_t *)member > 0) ||
               error_set(error, "--%s \"%s\": give a size, such as 100MiB", option->name, value);
    case KIND_LIST:
        return strings_add(member, value) || error_no_memory(error);
    default:
        flag = ARRAY_PUSH(options->policy_flags, options->policy_flag_count);
        if (flag)
            *flag = (struct policy_flag){option->name, value};
        return flag || error_no_memory(error);
    }
}

/* Takes "--name", "--name=value" or "--name value". `*arguments` are those after `argument`. */
static bool take_option(const char *argument, char ***arguments, unsigned groups,
                        struct options *options, struct error *error)
{
    const char *value = strchr(argument, '=');
    struct cursor name = cursor_make(argument, strcspn(argument, "="));
    const struct option *option;

    if (strcmp(argument, "-h") == 0)
        name = cursor_from_string("--help");
    else if (strcmp(argument, "-f") == 0)
        name = cursor_from_string("--follow");
    option = cursor_skip_prefix(&name, "--") ? find(name, groups) : NULL;
    if (!option)
        return error_set(error, "unknown option %.*s", (int)strcspn(argument, "="), argument);
    if (!option->value)
        return value ? error_set(error, "--%s takes no value", option->name)
                     : store(option, "true", options, error);
    if (value)
        value++;
    else if (**arguments && strncmp(**arguments, "--", 2) != 0)
        value = *(*arguments)++;
    if (!value || value[0] == '\0')
        return error_set(error, "--%s needs a value: --%s %s", option->name, option->name,
                         option->value);
    return store(option, value, options, error);
}

bool options_parse(char **arguments, unsigned groups, size_t operands_max, struct options *options,
                   struct error *error)
{
    bool takes_options = true;
    size_t count = 0;

    *options = (struct options){.operands = arguments};
    for (char *argument; !options->paths && (argument = *arguments++);) {
        if (takes_options && strcmp(argument, "--") == 0) {
            options->paths = groups & OPTIONS_PATHS ? arguments : NULL;
            takes_options = false;
        } else if (takes_options && argument[0] == '-' && argument[1] != '\0') {
            if (!take_option(argument, &arguments, groups, options, error))
                return false;
            options->given++;
        } else if (count == operands_max) {
            return error_set(error, "unexpected argument \"%s\"%s", argument,
                             groups & OPTIONS_EXEC    ? "; put -- before a COMMAND"
                             : groups & OPTIONS_PATHS ? "; put -- before a PATH"
                                                      : "");
        } else {
            options->operands[count++] = argument;
            takes_options &= operands_max != SIZE_MAX;
        }
    }
    options->operands[count] = NULL;
    for (size_t i = 0; i < options->policy_flag_count; i++)
        if (strcmp(options->policy_flags[i].name, "workspace") == 0)
            return true;
    return !options->resume ||
           store(find(cursor_from_string("workspace"), groups), "review", options, error);
}

void options_free(struct options *options)
{
    for (const struct option *option = table; option < table + ARRAY_SIZE(table); option++)
        if (option->kind == KIND_LIST)
            strings_free((void *)((char *)options + option->offset));
    free(options->policy_flags);
}

void options_print_help(FILE *out, unsigned groups)
{
    for (const struct option *option = table; option < table + ARRAY_SIZE(table); option++) {
        char usage[64];

        snprintf(usage, sizeof(usage), "--%s %s", option->name, option->value ?: "");
        if (is_taken(option, groups))
            fprintf(out, "  %-26s %s\n", usage, option->help);
    }
}

struct layers options_layers(const struct options *options)
{
    return (struct layers){.files = options->policy_files,
                           .flags = options->policy_flags,
                           .flag_count = options->policy_flag_count,
                           .is_closed = options->closed,
                           .ceilings = options->ceilings,
                           .is_last_resort = options->closed && !options->user};
}

struct supervisor_config options_supervisor(const struct options *options)
{
    return (struct supervisor_config){
        .layers = options_layers(options),
        .keys = {options->ca_cert, options->ca_key, options->tls_cert, options->tls_key,
                 options->token_keys, NULL},
        .name = options->name,
        .log = options->log,
        .log_max_size = options->log_max_size,
        .log_keep = options->log_keep,
        .key_folder = options->key_folder,
        .metrics = options->metrics,
        .ca_export = options->ca_export,
        .watch = options->watch,
        .quiet = options->quiet,
    };
}
