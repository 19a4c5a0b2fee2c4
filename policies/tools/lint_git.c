/* Warnings about ways round a `git` rule, and about hosts that the ssh agent lists in vain. */
#include <fnmatch.h>
#include <stdio.h>

#include "policies/git.h"
#include "policies/index.h"
#include "policies/rule.h"
#include "policies/tools/lint_private.h"

enum {
    PORT_SSH = 22,
    PORT_HTTPS = 443,
};

/* The paths under which the usual forges' APIs can move a branch. */
static const char *const writing_paths[] = {
    "*[*]",        "*/graphql*",  "*/refs*",   "*/contents*",    "*/merge", "*/merges",
    "*/merge-up*", "*/branches*", "*/commits", "*/repository/*", "*/src",   "*/update-branch",
};

static bool is_reading(const char *method)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0 ||
           strcmp(method, "OPTIONS") == 0;
}

static bool may_write(const struct rule *rule)
{
    bool by_method = rule->methods.count == 0, by_path = rule->paths.count == 0;

    for (size_t i = 0; i < rule->methods.count; i++)
        by_method |= !is_reading(rule->methods.items[i]);
    for (size_t i = 0; i < rule->paths.count; i++)
        for (size_t j = 0; j < ARRAY_SIZE(writing_paths); j++)
            by_path |= fnmatch(writing_paths[j], rule->paths.items[i], 0) == 0;
    return rule->git_repos.count == 0 && by_method && by_path;
}

/* A rule that lets a secret go with a request that may move a branch; or NULL. */
static const struct rule *find_writer(const struct policy *policy, const struct host *host,
                                      uint16_t port)
{
    struct decision decision = policy_decide(policy, host, port);

    if (decision.reason || decision.protocol != PROTOCOL_TLS ||
        !policy_has_secret(policy, host, port))
        return NULL;
    if (!decision.has_methods && !decision.has_paths)
        return decision.rule;
    for (const struct index_tie *tie = decision.ties->ties; tie; tie = tie->next)
        if (rule_limits_requests(tie->rule) && may_write(tie->rule))
            return tie->rule;
    return NULL;
}

static const struct rule *find_tcp(const struct policy *policy, const struct host *host,
                                   uint16_t port)
{
    struct decision decision = policy_decide(policy, host, port);

    return !decision.reason && decision.protocol == PROTOCOL_TCP ? decision.rule : NULL;
}

/* An entry of ssh.hosts. */
static bool parse_ssh_host(const char *text, struct host *host, uint16_t *port)
{
    struct cursor name;

    *port = PORT_SSH;
    return host_port_split(cursor_from_string(text), &name, port) && host_parse(name, host);
}

static bool name_under(const char *label, const struct host *host, struct host *under)
{
    char name[2 * HOSTNAME_MAX];

    snprintf(name, sizeof(name), "%s.%s", label, host->name.text);
    return host_parse(cursor_from_string(name), under);
}

static const struct rule *find_ssh(const struct policy *policy, const struct host *host)
{
    const struct rule *found = find_tcp(policy, host, PORT_SSH);
    struct host other;
    uint16_t port;

    for (size_t i = 0; !found && i < policy->ssh.hosts.count; i++)
        if (parse_ssh_host(policy->ssh.hosts.items[i], &other, &port) && host_equal(&other, host))
            found = find_tcp(policy, host, port);
    /* Where GitHub and GitLab serve ssh on the port of https. */
    if (!found && name_under("ssh", host, &other))
        found = find_tcp(policy, &other, PORT_HTTPS);
    if (!found && name_under("altssh", host, &other))
        found = find_tcp(policy, &other, PORT_HTTPS);
    return found;
}

static bool has_match(const struct strings *patterns, const char *text)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], text,
                    strstr(patterns->items[i], "**") ? 0 : FNM_PATHNAME) == 0)
            return true;
    return false;
}

static bool covers(const struct strings *patterns, const struct strings *others)
{
    for (size_t i = 0; i < others->count; i++)
        if (!has_match(patterns, others->items[i]))
            return false;
    return true;
}

/* Whether `other` leaves nothing of the limit that `rule` sets on branches. */
static bool pushes_more(const struct rule *other, const struct rule *rule)
{
    return rule->git_push.count > 0 && covers(&other->git_repos, &rule->git_repos) &&
           covers(&other->git_push, &rule->git_push) && !covers(&rule->git_push, &other->git_push);
}

static void warn(struct lint *lint, const struct rule *rule, const struct rule *other,
                 const char *how, const char *remedy)
{
    if (other && lint_is_new_pair(lint, rule, other))
        lint_warn(
            lint, (struct lint_warning){rule->source, rule->line, .name = "git-bypass"},
            "%s (%s) %s, so it can write branches that this git rule for %s does not list; %s",
            other->text, other->source, how, rule->text, remedy);
}

static void warn_of_host(struct lint *lint, const struct rule *rule, const struct host *host)
{
    static const char narrow[] = "give it \"methods: [GET]\" or the few paths that you need, or "
                                 "keep the secret from it";
    const struct policy *policy = lint->policy;
    struct host api;

    warn(lint, rule, find_ssh(policy, host), "allows ssh",
         "remove it, and git will take ssh remotes over https");
    if (name_under("api", host, &api))
        warn(lint, rule, find_writer(policy, &api, PORT_HTTPS),
             "allows the forge's API with a secret", narrow);
    for (size_t i = 0; i < policy->network.allow_count; i++) {
        const struct rule *other = &policy->network.allow[i];
        struct port_list ports = rule_ports(other);
        bool writes = false;

        if (!rule_holds_name(other, &host->name))
            continue;
        for (size_t j = 0; j < ports.count; j++)
            writes |= find_writer(policy, host, ports.items[j]) == other;
        if (writes)
            warn(lint, rule, other, "allows more than git there, with a secret", narrow);
        if (strcmp(other->text, rule->text) == 0 && pushes_more(other, rule))
            warn(lint, rule, other, "has a wider push", "remove one of them");
    }
}

/* Where some rule pushes, those that only fetch would repeat its warnings. */
static bool none_pushes(const struct network_policy *network, const struct rule *rule)
{
    for (const struct rule *other = network->allow; other < network->allow + network->allow_count;
         other++)
        if (other->git_push.count > 0 && strcmp(other->text, rule->text) == 0)
            return false;
    return true;
}

void lint_git(struct lint *lint)
{
    const struct network_policy *network = &lint->policy->network;
    struct host host;

    for (const struct rule *rule = network->allow; rule < network->allow + network->allow_count;
         rule++)
        if (rule->git_repos.count > 0 && lint_sample_host(rule, &host) &&
            (rule->git_push.count > 0 || none_pushes(network, rule)))
            warn_of_host(lint, rule, &host);
}

void lint_ssh(struct lint *lint)
{
    const struct policy *policy = lint->policy;
    const struct rule *git = NULL;
    struct host host;
    uint16_t port;

    for (size_t i = 0; i < policy->ssh.hosts.count; i++) {
        const char *text = policy->ssh.hosts.items[i];

        if (parse_ssh_host(text, &host, &port) && !find_tcp(policy, &host, port))
            lint_warn(lint, lint_at_item(lint, "ssh", "hosts", text, "unused-ssh-host"),
                      "ssh.hosts has %s, which no rule allows as tcp, and the agent grants no "
                      "network; add %s to network.allow, or remove it",
                      text, host_format(&host, port).text);
    }
    for (size_t i = 0; !git && i < policy->network.allow_count; i++)
        if (policy->network.allow[i].git_repos.count > 0)
            git = &policy->network.allow[i];
    for (size_t i = 0; git && i < policy->filesystem.sockets.count; i++) {
        const char *socket = policy->filesystem.sockets.items[i];

        if (strstr(socket, "SSH_AUTH_SOCK"))
            lint_warn(lint, lint_at_item(lint, "filesystem", "sockets", socket, "git-bypass"),
                      "%s lends every key, so any way to the forge's ssh can write branches that "
                      "the git rule for %s does not list; remove it, and to sign commits write "
                      "\"ssh: {sign: [git]}\"",
                      socket, git->text);
    }
}
