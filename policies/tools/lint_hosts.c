/* The hosts that are known to be ways out. */
#include "policies/address_class.h"
#include "policies/decide.h"
#include "policies/tools/lint_private.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct lint_risk paste = {"paste", "a paste or file-drop site",
                                       "anybody can collect what is sent there"};
static const struct lint_risk webhook = {"webhook", "a webhook service",
                                         "anybody can collect what is sent there"};
static const struct lint_risk tunnel = {"tunnel", "a tunnel service",
                                        "it can lead to anybody's machine, or let anybody in"};
static const struct lint_risk telemetry = {"telemetry", "a telemetry intake",
                                           "it takes any data, for anybody's account"};
static const struct lint_risk doh = {"doh", "a DNS-over-HTTPS resolver",
                                     "names looked up there pass no rule and no budget"};
static const struct lint_risk shared_hosting = {"shared-hosting", "shared hosting",
                                                "anybody can rent a place there"};
static const struct lint_risk metadata = {"metadata", "a link-local or cloud metadata address",
                                          "the workload may get this machine's credentials there"};
static const struct lint_risk any_host = {"any-host", "every public host",
                                          "the workload can send anything anywhere"};

/* Each domain stands for itself and every name under it. */
static const struct {
    const struct lint_risk *risk;
    const char *const *domains;
} services[] = {
    {&paste, LIST("0x0.st", "bashupload.com", "catbox.moe", "dpaste.com", "dpaste.org", "file.io",
                  "filebin.net", "gist.github.com", "gofile.io", "hastebin.com", "ix.io",
                  "paste.ee", "paste.rs", "pastebin.com", "privatebin.net", "rentry.co",
                  "sprunge.us", "temp.sh", "termbin.com", "tmpfiles.org", "transfer.sh")},
    {&webhook,
     LIST("api.telegram.org", "beeceptor.com", "burpcollaborator.net", "discord.com",
          "discordapp.com", "hooks.slack.com", "hooks.zapier.com", "interact.sh", "maker.ifttt.com",
          "ntfy.sh", "oast.fun", "oast.live", "oast.me", "oast.online", "oast.pro", "oast.site",
          "oastify.com", "pipedream.net", "postb.in", "requestbin.com", "requestcatcher.com",
          "script.google.com", "smee.io", "webhook.office.com", "webhook.site")},
    {&tunnel,
     LIST("argotunnel.com", "bore.pub", "devtunnels.ms", "lhr.life", "loca.lt", "localhost.run",
          "localtunnel.me", "ngrok-agent.com", "ngrok-free.app", "ngrok-free.dev", "ngrok.app",
          "ngrok.dev", "ngrok.io", "pinggy.io", "pinggy.link", "serveo.net", "tmate.io",
          "trycloudflare.com", "tunnels.api.visualstudio.com")},
    {&telemetry,
     LIST("api.amplitude.com", "api.honeycomb.io", "api.mixpanel.com", "api.segment.io",
          "api2.amplitude.com", "applicationinsights.azure.com", "bugsnag.com", "datadoghq.com",
          "datadoghq.eu", "dc.services.visualstudio.com", "google-analytics.com", "i.posthog.com",
          "nr-data.net", "sentry.io", "statsig.com", "statsigapi.net")},
    {&doh,
     LIST("cloudflare-dns.com", "dns.adguard-dns.com", "dns.adguard.com", "dns.alidns.com",
          "dns.google", "dns.google.com", "dns.mullvad.net", "dns.nextdns.io", "dns.quad9.net",
          "doh.cleanbrowsing.org", "doh.opendns.com", "doh.pub", "one.one.one.one")},
};

static const char *const resolver_addresses[] = {
    "1.0.0.1",
    "1.1.1.1",
    "8.8.4.4",
    "8.8.8.8",
    "9.9.9.9",
    "149.112.112.112",
    "208.67.220.220",
    "208.67.222.222",
    "2001:4860:4860::8844",
    "2001:4860:4860::8888",
    "2606:4700:4700::1001",
    "2606:4700:4700::1111",
    "2620:fe::fe",
};

/* Anybody can have a name under these. */
static const char *const shared_domains[] = {
    "amazonaws.com",
    "appspot.com",
    "azureedge.net",
    "azurewebsites.net",
    "blob.core.windows.net",
    "cloudapp.azure.com",
    "cloudfront.net",
    "cloudfunctions.net",
    "deno.dev",
    "digitaloceanspaces.com",
    "duckdns.org",
    "fastly.net",
    "firebaseapp.com",
    "firebaseio.com",
    "fly.dev",
    "github.io",
    "gitlab.io",
    "googleapis.com",
    "herokuapp.com",
    "hf.space",
    "netlify.app",
    "nip.io",
    "on.aws",
    "onrender.com",
    "pages.dev",
    "r2.cloudflarestorage.com",
    "r2.dev",
    "run.app",
    "sslip.io",
    "supabase.co",
    "vercel.app",
    "web.app",
    "workers.dev",
};

static const char *const public_suffixes[] = {"app",    "cloud",  "co.jp",  "co.uk", "com",
                                              "com.au", "com.br", "com.cn", "dev",   "info",
                                              "net",    "org",    "xyz"};

/* Under one of those domains, these start another that is shared: s3.eu-west-1.amazonaws.com. */
static const char *const shared_services[] = {
    "s3.", "s3-", "execute-api.", "lambda-url.", "compute.", "compute-1.", "elb.", "storage."};

/* These serve every customer's bucket, told apart by the path alone. */
static const char *const shared_hosts[] = {"s3.amazonaws.com", "storage.googleapis.com"};

static bool is_under(const char *name, const char *domain)
{
    struct cursor rest = cursor_from_string(name);

    return cursor_skip_suffix(&rest, domain) && cursor_skip_suffix(&rest, ".");
}

static bool is_within(const char *name, const char *domain)
{
    return strcmp(name, domain) == 0 || is_under(name, domain);
}

static const struct lint_risk *risk_of_name(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(services); i++)
        for (const char *const *domain = services[i].domains; *domain; domain++)
            if (is_within(name, *domain))
                return services[i].risk;
    for (size_t i = 0; i < ARRAY_SIZE(shared_hosts); i++)
        if (strcmp(name, shared_hosts[i]) == 0)
            return &shared_hosting;
    return NULL;
}

static const struct lint_risk *risk_of_range(const struct prefix *range)
{
    struct address address;

    if (range->length == (address_is_v4(&range->address) ? ADDRESS_V4_PREFIX_LENGTH : 0))
        return &any_host;
    if (range->length == PREFIX_SINGLE && address_classify(&range->address) == ADDRESS_GUARDED)
        return &metadata;
    for (size_t i = 0; i < ARRAY_SIZE(resolver_addresses); i++)
        if (address_parse(cursor_from_string(resolver_addresses[i]), &address) &&
            prefix_contains(range, &address))
            return &doh;
    return NULL;
}

static bool wildcard_holds(const struct rule *rule, const char *name)
{
    if (rule->kind == RULE_ANY_LABELS)
        return is_under(name, rule->name);
    return is_under(name, rule->name) && strcmp(strchr(name, '.') + 1, rule->name) == 0;
}

static bool starts_with_shared_service(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(shared_services); i++)
        if (strncmp(name, shared_services[i], strlen(shared_services[i])) == 0)
            return true;
    return false;
}

/* Any two letters are a country's. */
bool lint_is_public_suffix(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(public_suffixes); i++)
        if (strcmp(name, public_suffixes[i]) == 0)
            return true;
    return strlen(name) == 2;
}

/* A wildcard under one customer's name, such as *.acme.workers.dev, is that customer's alone. */
static bool is_shared_wildcard(const struct rule *rule)
{
    if (lint_is_public_suffix(rule->name))
        return true;
    if (rule->kind == RULE_ANY_LABELS && is_under(rule->name, "amazonaws.com"))
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(shared_domains); i++)
        if (strcmp(rule->name, shared_domains[i]) == 0 ||
            (rule->kind == RULE_ANY_LABELS && is_under(shared_domains[i], rule->name)) ||
            (is_under(rule->name, shared_domains[i]) && starts_with_shared_service(rule->name)))
            return true;
    return false;
}

static bool is_denied(const struct policy *policy, const char *name)
{
    struct host host;

    return policy && host_parse(cursor_from_string(name), &host) &&
           policy_decide(policy, &host, 0).reason == REASON_DENY_RULE;
}

static const struct lint_risk *risk_of_wildcard(const struct policy *policy,
                                                const struct rule *rule)
{
    if (is_shared_wildcard(rule))
        return &shared_hosting;
    for (size_t i = 0; i < ARRAY_SIZE(services); i++)
        for (const char *const *domain = services[i].domains; *domain; domain++)
            if (is_within(rule->name, *domain) ||
                (wildcard_holds(rule, *domain) && !is_denied(policy, *domain)))
                return services[i].risk;
    return NULL;
}

const struct lint_risk *lint_host(const struct host *host)
{
    struct prefix single;

    if (!host->is_address)
        return risk_of_name(host->name.text);
    single = prefix_make(&host->address, PREFIX_SINGLE);
    return risk_of_range(&single);
}

const struct lint_risk *lint_rule(const struct policy *policy, const struct rule *rule)
{
    switch (rule->kind) {
    case RULE_EXACT:
        return risk_of_name(rule->name);
    case RULE_ONE_LABEL:
    case RULE_ANY_LABELS:
        return risk_of_wildcard(policy, rule);
    case RULE_ANY_HOST:
        return &any_host;
    case RULE_ADDRESS:
        return risk_of_range(&rule->prefix);
    default:
        return NULL;
    }
}
