/* Every key of version 1. docs/policy.md describes them. */
#include "policies/keys.h"

#define AT(field)      .offset = offsetof(struct policy, field)
#define AT_RULE(field) .offset = offsetof(struct rule_nodes, field)

static const struct key allow_rule[] = {
    {"host", &type_node, AT_RULE(host), .example = "example.com"},
    {"ports", &type_node, AT_RULE(ports), .example = "443"},
    {"protocol", &type_node, AT_RULE(protocol), .example = "tls"},
    {"private", &type_node, AT_RULE(is_private), .example = "true"},
    {.name = "upload"},
    {.name = "methods"},
    {.name = "paths"},
    {.name = "inspect"},
    {0},
};

static const struct key deny_rule[] = {
    {"host", &type_node, AT_RULE(host), .example = "example.com"},
    {"ports", &type_node, AT_RULE(ports), .example = "443"},
    {0},
};

static const struct key wildcard_budget[] = {
    {"names", &type_number, AT(network.budget_names), .example = "64", .initial = 64,
     .most = UINT32_MAX},
    {"bytes", &type_size, AT(network.budget_bytes), .example = "4KiB", .initial = 1024,
     .most = INT64_MAX},
    {0},
};

static const struct key network[] = {
    {"allow", &type_allow, AT(network), allow_rule, .example = "example.com", .flag = "--allow"},
    {"allow_files", &type_allow_file, .example = "domains.txt", .flag = "--allow-file"},
    {"deny", &type_deny, AT(network), deny_rule, .example = "example.com", .flag = "--deny"},
    {.name = "publish"},
    {"resolvers", &type_resolvers, AT(network), .example = "192.0.2.53", .flag = "--resolver",
     .flag_replaces = true},
    {.name = "parent"},
    {"treat_as_public", &type_public_ranges, AT(network), .example = "198.18.0.0/15"},
    {.name = "ca_file"},
    {"wildcard_budget", .members = wildcard_budget},
    {0},
};

static const struct key filesystem[] = {
    {.name = "workspace"},
    {.name = "home"},
    {"read", &type_paths, AT(filesystem.read), .example = "~/datasets", .flag = "--read"},
    {"write", &type_paths, AT(filesystem.write), .example = "../build", .flag = "--write"},
    {.name = "hide"},
    {.name = "protect"},
    {.name = "sockets"},
    {0},
};

static const struct key env[] = {
    {"pass", &type_env_pass, AT(process.env_pass), .example = "CI", .flag = "--env"},
    {"set", &type_env_set, AT(process.env_set), .example = "TZ: UTC"},
    {0},
};

static const struct key process[] = {
    {.name = "commands"},
    {.name = "nested"},
    {.name = "deny_syscalls"},
    {"env", .members = env},
    {0},
};

static const struct key limits[] = {
    {.name = "memory"},
    {.name = "cpus"},
    {.name = "pids"},
    {.name = "disk"},
    {.name = "file_size"},
    {.name = "open_files"},
    {.name = "cpu_time"},
    {.name = "timeout"},
    {"connections", &type_number, AT(limits.connections), .example = "16384", .initial = 16384,
     .least = 1, .most = 1 << 24},
    {0},
};

static const struct key top[] = {
    {"version", &type_version, .example = "1", .is_early = true},
    {"use", &type_use, .example = "./team.yaml", .flag = "--use", .is_early = true},
    {"mode", &type_mode, .example = "enforce", .flag = "--mode"},
    {"network", .members = network},
    {.name = "secrets"},
    {"filesystem", .members = filesystem},
    {"process", .members = process},
    {"limits", .members = limits},
    {.name = "roles"},
    {0},
};

const struct key policy_root = {"a policy", .members = top};
