/* fwctl explain: the gate's verdict on a host, with no query and no connection. */
#include "enforce/explain.h"
#include "base/units.h"
#include "fwctl/commands/commands.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "policies/address_class.h"
#include "policies/ceiling.h"
#include "policies/git.h"
#include "policies/index.h"
#include "policies/path.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"

enum {
    PORT_HTTPS = 443,
    DENIAL_MAX = 8192,
    TEXT_MAX = 1 << 20,
};

static const struct scheme {
    const char *prefix;
    uint16_t port;
    enum protocol protocol;
} schemes[] = {
    {"https://", 443, PROTOCOL_TLS}, {"http://", 80, PROTOCOL_HTTP}, {"wss://", 443, PROTOCOL_TLS},
    {"ws://", 80, PROTOCOL_HTTP},    {"ssh://", 22, PROTOCOL_TCP},   {"git://", 9418, PROTOCOL_TCP},
};

static const char ambiguous_path[] = "servers read this path in different ways";

struct question {
    struct host host;
    uint16_t port;
    const struct scheme *scheme; /* NULL unless it was a URL */
    struct cursor path;          /* of a URL, with no query; perhaps empty */
    struct cursor query;
};

static bool is_in_path(uint8_t byte)
{
    return byte != '?' && byte != '#';
}

static bool is_in_query(uint8_t byte)
{
    return byte != '#';
}

static bool is_in_authority(uint8_t byte)
{
    return byte != '/' && byte != '?' && byte != '#';
}

static bool parse_question(struct cursor text, struct question *question)
{
    struct cursor host;

    *question = (struct question){.port = PORT_HTTPS};
    for (size_t i = 0; !question->scheme && i < ARRAY_SIZE(schemes); i++) {
        if (cursor_skip_prefix_caseless(&text, schemes[i].prefix)) {
            struct cursor rest = text, user;

            question->scheme = &schemes[i];
            question->port = schemes[i].port;
            /* RFC 3986 §3.2. Clients disagree on whether a backslash ends the host, so it fails. */
            text = cursor_take_while(&rest, is_in_authority);
            while (!cursor_contains(text, '\\') && cursor_take_until(&text, '@', &user))
                continue;
            question->path = cursor_take_while(&rest, is_in_path);
            question->query = cursor_take_while(&rest, is_in_query);
        }
    }
    return host_port_split(text, &host, &question->port) && host_parse(host, &question->host);
}

static bool has_request(const struct question *question, const struct decision *decision)
{
    return question->path.length > 0 && (decision->has_methods || decision->has_paths);
}

/* The git rule that lists the repository, if the URL is one's remote. */
static const struct rule *find_remote(const struct question *question,
                                      const struct decision *decision)
{
    struct cursor path = question->path, repository;

    cursor_skip_suffix(&path, "/");
    return policy_has_git(decision) && cursor_at_end(&question->query) &&
                   cursor_skip_prefix(&path, "/") && git_repository_parse(path, false, &repository)
               ? policy_git_fetch(decision, repository)
               : NULL;
}

/* A URL has no method, so it stands for a GET. Returns the words for a denial, or NULL. */
static const char *decide_request(const struct question *question, struct decision *decision)
{
    AUTO_BUFFER struct buffer normal = buffer_make(TEXT_MAX);

    if (decision->reason || !has_request(question, decision))
        return NULL;
    if (find_remote(question, decision)) {
        decision->rule = find_remote(question, decision);
        return NULL;
    }
    if (decision->has_paths && !path_normalise(question->path, &normal)) {
        decision->reason = REASON_PATH;
        return ambiguous_path;
    }
    *decision = policy_decide_git(decision, cursor_from_string("GET"), buffer_view(&normal),
                                  question->query);
    if (decision->reason && policy_has_git(decision))
        return "no rule for this host lists this repository, or takes GET on this path";
    if (decision->reason == REASON_METHOD)
        return "no rule for this host takes GET";
    return decision->reason ? "no rule for this host takes GET on this path" : NULL;
}

static void append_items(const struct strings *items, const char *none, struct buffer *line)
{
    buffer_append_string(line, items->count > 0 ? "" : none);
    for (size_t i = 0; i < items->count; i++)
        buffer_printf(line, "%s%s", i > 0 ? ", " : "", items->items[i]);
}

static void show_requests(const struct decision *decision)
{
    for (const struct index_tie *tie = decision->ties ? decision->ties->ties : NULL; tie;
         tie = tie->next) {
        AUTO_BUFFER struct buffer line = buffer_make(TEXT_MAX);

        if (!rule_limits_requests(tie->rule))
            continue;
        if (tie->rule->git_repos.count > 0) {
            append_items(&tie->rule->git_repos, "", &line);
            buffer_append_string(&line, "; push ");
            append_items(&tie->rule->git_push, "nothing", &line);
            show("  git       fetch %s", buffer_string(&line));
            continue;
        }
        append_items(&tie->rule->methods, "any method", &line);
        buffer_append_string(&line, " on ");
        append_items(&tie->rule->paths, "any path", &line);
        show("  requests  %s", buffer_string(&line));
    }
}

static void show_secrets(const struct secrets *secrets, const struct question *question,
                         enum protocol protocol)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = &secrets->items[i];

        if (!secret_is_for(secret, &question->host, question->port))
            continue;
        if (protocol == PROTOCOL_TLS && secret->is_registry)
            show("  secret    your package clients' tokens for it are sent; other credentials are "
                 "denied");
        else if (protocol == PROTOCOL_TLS && secret->command.count > 0)
            show("  secret    %s, from running %s, is sent in %s; other credentials are denied",
                 secret->env, secret->command.items[0], secret->header);
        else if (protocol == PROTOCOL_TLS)
            show("  secret    %s, from %s, is sent in %s; other credentials are denied",
                 secret->env, secret->file ?: "your variable", secret->header);
        else
            show("  secret    %s is not sent, since this is not TLS", secret->env);
    }
}

static void show_rule(const struct rule *rule)
{
    show("  rule      %s", rule->text);
    if (rule->line && !preset_from_source(rule->source))
        show("  from      %s:%u", rule->source, rule->line);
    else
        show("  from      %s", rule->source);
    if (rule->role)
        show("  role      %s", rule->role);
}

static void show_allowed(const struct question *question, const struct decision *decision)
{
    static const char *const checked[] = {
        [PROTOCOL_TCP] = "only the destination is checked",
        [PROTOCOL_TLS] = "the name in the ClientHello is checked",
        [PROTOCOL_HTTP] = "the host of each request is checked",
    };
    const struct preset *preset = preset_from_source(decision->rule->source);
    const struct preset_host *entry =
        preset ? preset_match(preset, &question->host, question->port) : NULL;

    show("allowed %s", host_format(&question->host, question->port).text);
    show_rule(decision->rule);
    if (entry)
        show("  for       %s%s", entry->reason, entry->takes_uploads ? "; it takes uploads" : "");
    show("  protocol  %s (%s)", protocol_name(decision->protocol),
         decision->inspects && decision->protocol == PROTOCOL_TLS
             ? "inspected: it is decrypted, and each request is checked"
             : checked[decision->protocol]);
    if (rule_is_for_names(decision->rule))
        show("  address   %s", decision->is_private ? "may be private" : "must be public");
}

static void show_records(unsigned records)
{
    AUTO_BUFFER struct buffer line = buffer_make(TEXT_MAX);

    records_format(records, &line);
    if (records)
        show("  records   %s, besides addresses", buffer_string(&line));
}

static bool is_plain_in_shell(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || strchr("/._-+", byte);
}

/* The remedy has to change the file that was asked about. */
static void append_allow_command(const struct strings *files, struct buffer *command)
{
    const char *file = files->count > 0 ? files->items[files->count - 1] : NULL;

    buffer_append_string(command, "fwctl allow");
    if (file)
        buffer_printf(command, " --policy %s",
                      cursor_all(cursor_from_string(file), is_plain_in_shell) ? file : "FILE");
}

/* `ceiling` is the one whose decision it is, or NULL. */
static void show_denied(const struct options *options, const struct question *question,
                        const struct ceiling *ceiling, const struct decision *decision,
                        const char *why)
{
    struct verdict verdict = {.decision = *decision,
                              .host = &question->host,
                              .port = question->port,
                              .why = why,
                              .remedy = why == ambiguous_path ? "" : NULL};
    AUTO_BUFFER struct buffer command = buffer_make(DENIAL_MAX), line = buffer_make(DENIAL_MAX);

    if (ceiling)
        verdict_blame(&verdict, ceiling);
    append_allow_command(&options->policy_files, &command);
    verdict_explain(&verdict, buffer_string(&command), &line);
    show("%s", buffer_string(&line));
    show("  reason    %s", reason_name(verdict.decision.reason));
    if (decision->rule)
        show_rule(decision->rule);
    if (why)
        show_requests(decision);
}

/* What a URL's scheme and path add to a decision. Returns the words for a denial, or NULL. */
static const char *decide_url(const struct question *question, struct decision *decision)
{
    if (!decision->reason && question->scheme && decision->protocol != PROTOCOL_TCP &&
        decision->protocol != question->scheme->protocol)
        decision->reason = REASON_PROTOCOL;
    return decide_request(question, decision);
}

/* False, with the denial shown, if one is in the way. Else they narrow `decision`. */
static bool check_ceilings(const struct options *options, const struct ceilings *ceilings,
                           const struct question *question, struct decision *decision)
{
    const struct ceiling *at_odds =
        decision->reason ? NULL
                         : ceilings_narrow(ceilings, &question->host, question->port, decision);

    CEILINGS_FOREACH(ceiling, ceilings) {
        struct decision most = ceiling_decide(ceiling, &question->host, question->port);
        const char *why = decide_url(question, &most);

        if (!most.reason && ceiling == at_odds)
            most.reason = REASON_PROTOCOL;
        if (most.reason) {
            show_denied(options, question, ceiling, &most, why);
            return false;
        }
        decision->is_private &= most.is_private || !ceiling->bounds_hosts;
    }
    return true;
}

static void show_limits(const struct decision *decision)
{
    if (decision->budget)
        show("  upload    at most %s, over all connections under %s",
             size_format(decision->budget->upload).text, decision->budget->text);
}

static void show_ceilings(const struct ceilings *ceilings, const struct question *question)
{
    CEILINGS_FOREACH(ceiling, ceilings) {
        struct decision most = ceiling_decide(ceiling, &question->host, question->port);

        show("  ceiling   within %s%s%s", ceiling->path, most.rule ? ", by " : "",
             most.rule ? most.rule->text : "");
        show_requests(&most);
        show_limits(&most);
    }
}

static unsigned find_records(const struct policy *policy, const struct ceilings *ceilings,
                             const struct host *host)
{
    unsigned records = policy_records(policy, host);

    CEILINGS_FOREACH(ceiling, ceilings)
        if (ceiling->bounds_hosts)
            records &= policy_records(ceiling->policy, host);
    return records;
}

/* The other modes change only a denial that an allow rule would lift, and never for loopback. */
static bool mode_may_lift(enum mode mode, const struct host *host, enum reason reason)
{
    if (reason == REASON_METHOD || reason == REASON_PATH)
        return mode == MODE_OBSERVE;
    if (reason != REASON_NOT_ALLOWED && reason != REASON_PORT)
        return false;
    if (!host->is_address)
        return !policy_is_localhost(host);
    return address_classify(&host->address) == ADDRESS_PUBLIC;
}

static int explain(const struct options *options, const struct policy *policy,
                   const struct ceilings *ceilings, const struct question *question)
{
    struct decision decision = policy_decide(policy, &question->host, question->port);
    const char *why;

    if (!check_ceilings(options, ceilings, question, &decision))
        return EXIT_FAILURE;
    why = decide_url(question, &decision);
    if (decision.reason == REASON_NONE) {
        show_allowed(question, &decision);
        show_records(find_records(policy, ceilings, &question->host));
        show_requests(&decision);
        if (has_request(question, &decision))
            show("  path      judged %s",
                 find_remote(question, &decision) ? "as a git remote" : "for GET");
        show_limits(&decision);
        show_secrets(&policy->secrets, question, decision.protocol);
        show_ceilings(ceilings, question);
        return EXIT_SUCCESS;
    }
    show_denied(options, question, NULL, &decision, why);
    if (policy->mode != MODE_ENFORCE &&
        mode_may_lift(policy->mode, &question->host, decision.reason))
        show("  mode      %s, so it would %s", mode_name(policy->mode),
             policy->mode == MODE_ASK ? "wait for `fwctl approve`" : "be logged and let through");
    return EXIT_FAILURE;
}

/* The proxy takes an unlisted role for none, but here it is more likely a slip. */
static const struct policy *choose_role(const struct policy *policy, const char *role)
{
    const struct policy *chosen = policy_for_role(policy, role ?: "");

    if (role && chosen == policy)
        say("the policy has no role %s, so only the shared rules apply",
            quote(cursor_from_string(role)).text);
    return chosen;
}

int command_explain(const struct options *options)
{
    const char *operand = options->operands[0];
    struct question question;
    struct policy *policy;
    struct error error;
    bool is_trusted;
    int status;

    if (!operand) {
        say("name a host, as in: fwctl explain example.com:443");
        return EXIT_USAGE;
    }
    if (!parse_question(cursor_trim(cursor_from_string(operand)), &question)) {
        say("%s is not one host; write example.com, example.com:22 or https://example.com/path",
            quote(cursor_from_string(operand)).text);
        return EXIT_USAGE;
    }
    policy = layers_load_any(options_layers(options), &is_trusted, &error);
    if (!policy)
        return command_fail(EXIT_USAGE, &error);
    if (!is_trusted)
        say("this project's policy is untrusted, so this holds only after: fwctl trust");
    status = explain(options, choose_role(policy, options->role), &policy->ceilings, &question);
    policy_free(policy);
    return status;
}
