#include "launcher/git/remote.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/gitconfig.h"
#include "launcher/git/git.h"
#include "launcher/git/tracked.h"
#include "launcher/workload/environment.h"
#include "policies/decide.h"
#include "policies/index.h"
#include "policies/rule.h"

enum {
    PORT_SSH = 22,
    PORT_HTTPS = 443,
    SETTINGS_MAX = 96 << 10, /* the kernel takes 128 KiB for a variable */
    REMOTES_MAX = 32,
    LEAD_MAX = 512,
};

bool git_remote_parse(struct cursor url, struct git_remote *remote)
{
    struct cursor rest = url, authority, part;
    bool is_https = cursor_skip_prefix(&rest, "https://");
    bool is_url =
        is_https || cursor_skip_prefix(&rest, "ssh://") || cursor_skip_prefix(&rest, "git+ssh://");

    *remote = (struct git_remote){.port = is_https ? PORT_HTTPS : PORT_SSH, .is_ssh = !is_https};
    if (!cursor_take_until(&rest, is_url ? '/' : ':', &authority) ||
        cursor_contains(authority, '/') || (!is_url && cursor_skip_prefix(&rest, "//")))
        return false;
    cursor_skip_prefix(&rest, "/");
    remote->lead = cursor_make(url.data, url.length - rest.length);
    remote->path = rest;
    while (cursor_take_until(&authority, '@', &part))
        continue;
    return host_port_split(authority, &part, &remote->port) && host_parse(part, &remote->host) &&
           !remote->host.is_address;
}

/* The `git` rule that binds https to that port, or NULL. */
static const struct rule *find_rule(const struct policy *policy, const struct host *host,
                                    uint16_t port)
{
    struct decision decision = policy_decide(policy, host, port);

    if (decision.reason || decision.protocol != PROTOCOL_TLS || !decision.ties)
        return NULL;
    for (const struct index_tie *tie = decision.ties->ties; tie; tie = tie->next)
        if (tie->rule->git_repos.count > 0)
            return tie->rule;
    return NULL;
}

struct git_base {
    char text[sizeof("https://:65535/") + HOSTNAME_MAX];
};

static struct git_base make_base(const struct host *host, uint16_t port)
{
    struct git_base base;

    snprintf(base.text, sizeof(base.text), "https://%.*s/", HOSTNAME_MAX + 6,
             host_format(host, port == PORT_HTTPS ? 0 : port).text);
    return base;
}

/* Each port of a `git` rule, once, and 443 first. */
struct git_ports {
    uint16_t items[16];
    size_t count;
};

static struct git_ports find_ports(const struct policy *policy, const struct host *host)
{
    struct git_ports found = {{PORT_HTTPS}, find_rule(policy, host, PORT_HTTPS) != NULL};

    for (size_t i = 0; i < policy->network.allow_count; i++) {
        const struct rule *rule = &policy->network.allow[i];

        for (size_t j = 0; rule->git_repos.count > 0 && j < rule->port_count; j++)
            if (rule->ports[j] != PORT_HTTPS && found.count < ARRAY_SIZE(found.items) &&
                find_rule(policy, host, rule->ports[j]) == rule)
                found.items[found.count++] = rule->ports[j];
    }
    return found;
}

/* Where an ssh remote goes instead: false unless its host has a `git` rule, and ssh is denied. */
static bool goes_over_https(const struct policy *policy, const struct git_remote *remote,
                            struct git_base *base)
{
    struct git_ports ports = find_ports(policy, &remote->host);
    struct decision ssh = policy_decide(policy, &remote->host, remote->port);

    if (!remote->is_ssh || ports.count == 0 || (!ssh.reason && ssh.protocol == PROTOCOL_TCP))
        return false;
    *base = make_base(&remote->host, ports.items[0]);
    return true;
}

void git_remote_mend_key(const struct policy *policy, char *key, size_t size)
{
    AUTO_BUFFER struct buffer mended = buffer_make(SETTINGS_MAX);
    struct cursor url = cursor_from_string(key);
    struct git_remote remote;
    struct git_base base;

    if (fnmatch("url.*.*insteadof", key, FNM_CASEFOLD) != 0 || !cursor_skip_prefix(&url, "url.") ||
        !git_remote_parse(url, &remote) || !goes_over_https(policy, &remote, &base))
        return;
    /* The key's last part goes along, as the end of the path. */
    buffer_printf(&mended, "url.%s%.*s", base.text, CURSOR_PRINT(remote.path));
    if (!mended.failed && buffer_length(&mended) < size)
        cursor_to_string(buffer_view(&mended), key, size);
}

/* Of several, the one that was written beside the rule. */
static const struct secret *find_secret(const struct policy *policy, const struct host *host,
                                        uint16_t port)
{
    const struct rule *rule = find_rule(policy, host, port);
    const struct secret *found = NULL;

    for (size_t i = 0; i < policy->secrets.count; i++) {
        const struct secret *secret = &policy->secrets.items[i];

        if (!secret->is_registry && strcmp(secret->header, "authorization") == 0 &&
            secret_is_for(secret, host, port) && (!found || secret->source == rule->source))
            found = secret;
    }
    return found;
}

/*
 * An empty value drops what the repository has there, such as a CI job's own token. After a 401,
 * the helper keeps git from asking the user to type a password into the sandbox.
 */
static void add_header(const struct git_base *base, const struct secret *secret,
                       struct buffer *settings)
{
    AUTO_BUFFER struct buffer login = buffer_make(SETTINGS_MAX);

    buffer_printf(&login, "x-access-token:%s", secret->placeholder);
    buffer_printf(settings, "'http.%s.extraheader=' 'http.%s.extraheader=Authorization: Basic ",
                  base->text, base->text);
    base64_encode(buffer_view(&login), BASE64_STANDARD, settings);
    buffer_printf(settings,
                  "' 'credential.%s.helper=' 'credential.%s.helper=!f() { [ $1 = get ] || exit 0; "
                  "echo fwctl: the server did not accept the secret %s >&2; echo quit=1; }; f' ",
                  base->text, base->text, secret->env);
    settings->failed |= login.failed;
}

static bool is_in_lead(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("+-./:@_", byte));
}

static bool add_rewrite(const struct policy *policy, const char *url, struct buffer *settings)
{
    struct git_remote remote;
    struct git_base base;

    if (!git_remote_parse(cursor_from_string(url), &remote) || remote.lead.length > LEAD_MAX ||
        !cursor_all(remote.lead, is_in_lead) || !goes_over_https(policy, &remote, &base))
        return false;
    buffer_printf(settings, "'url.%s.insteadof=%.*s' ", base.text, CURSOR_PRINT(remote.lead));
    return true;
}

static void add_host(const struct policy *policy, const char *name, struct buffer *settings)
{
    static const char *const forms[][2] = {
        {"git@", ":"}, {"ssh://git@", "/"}, {"ssh://git@", ":22/"}, {"git+ssh://git@", "/"}};
    struct git_ports ports;
    struct host host;
    char url[LEAD_MAX];

    if (!host_parse(cursor_from_string(name), &host))
        return;
    ports = find_ports(policy, &host);
    for (size_t i = 0; i < ports.count; i++) {
        const struct secret *secret = find_secret(policy, &host, ports.items[i]);
        struct git_base base = make_base(&host, ports.items[i]);

        if (secret)
            add_header(&base, secret, settings);
    }
    for (size_t i = 0; ports.count > 0 && i < ARRAY_SIZE(forms); i++) {
        snprintf(url, sizeof(url), "%s%s%s", forms[i][0], name, forms[i][1]);
        add_rewrite(policy, url, settings);
    }
}

static void add_workspace(const struct policy *policy, struct view *view, struct buffer *settings)
{
    AUTO_RESOLVED_PATH struct resolved_path folder = {0}, common = {0};
    AUTO_BUFFER struct buffer text = buffer_make(GITCONFIG_MAX);
    struct gitconfig config;
    char top[PATH_MAX];
    size_t count = 0;

    if (!tracked_find_top(view->workspace, top) || !git_find_folder(view, top, &folder) ||
        !view_read(view,
                   git_follow(view, folder.real, "commondir", "", &common) ? common.real
                                                                           : folder.real,
                   "config", &text))
        return;
    config = gitconfig_make(buffer_view(&text));
    while (count < REMOTES_MAX && gitconfig_next(&config))
        if (gitconfig_is(&config, "remote.*.url") || gitconfig_is(&config, "remote.*.pushurl"))
            count += add_rewrite(policy, config.value, settings);
}

static bool add_name(struct strings *names, const struct rule *rule)
{
    return rule->kind != RULE_EXACT || strings_contain(names, rule->name) ||
           strings_add(names, rule->name);
}

bool git_remote_equip(const struct policy *policy, struct view *view, struct strings *environment)
{
    AUTO_BUFFER struct buffer settings = buffer_make(SETTINGS_MAX);
    CLEANUP(strings_free) struct strings names = {0};
    const char *given = environment_get(environment, "GIT_CONFIG_PARAMETERS");
    bool has_rules = false;

    for (size_t i = 0; i < policy->network.allow_count; i++) {
        if (policy->network.allow[i].git_repos.count == 0)
            continue;
        has_rules = true;
        settings.failed |= !add_name(&names, &policy->network.allow[i]);
    }
    if (!has_rules)
        return true;
    /* Git's settings take no wildcard, but a secret may name a host under one. */
    for (size_t i = 0; i < policy->secrets.count; i++)
        for (size_t j = 0; j < policy->secrets.items[i].host_count; j++)
            settings.failed |= !add_name(&names, &policy->secrets.items[i].hosts[j]);
    for (size_t i = 0; i < names.count; i++)
        add_host(policy, names.items[i], &settings);
    if (view)
        add_workspace(policy, view, &settings);
    buffer_append_string(&settings, given ?: "");
    return !settings.failed &&
           environment_set(environment, "GIT_CONFIG_PARAMETERS", buffer_string(&settings));
}
