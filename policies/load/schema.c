/* Every key of version 1. docs/policy.md describes them. */
#include "policies/load/keys.h"

#define AT(field) .offset = offsetof(struct policy, field)

/* read_map in rules.c reads these. CONTRIBUTING.md lists the steps for a new one. */
static const struct key allow_rule[] = {
    {"host", &type_member, .example = "example.com"},
    {"ports", &type_member, .example = "443"},
    {"protocol", &type_member, .example = "tls"},
    {"private", &type_member, .example = "true"},
    {"records", &type_member, .example = "SRV"},
    {"upload", &type_member, .example = "10MiB", .most = INT64_MAX},
    {"methods", &type_member, .example = "GET"},
    {"paths", &type_member, .example = "\"/repos/acme/**\""},
    {"git", &type_member, .example = "{repos: [acme/app], push: [\"agent/**\"]}"},
    {"inspect", &type_member, .example = "true"},
    {"fallback", &type_member, .example = "true"},
    {0},
};

static const struct key deny_rule[] = {
    {"host", &type_member, .example = "example.com"},
    {"ports", &type_member, .example = "443"},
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
    {"deny_files", &type_deny_file, .example = "blocked.txt", .flag = "--deny-file"},
    {"quiet", &type_quiet, AT(network), deny_rule, .example = "telemetry.example"},
    {"publish", &type_ports, AT(publish), .example = "3000", .flag = "--publish"},
    {"resolvers", &type_resolvers, AT(network), .example = "192.0.2.53", .flag = "--resolver"},
    {"parent", &type_parent, AT(network.parent), .example = "http://proxy.corp.example:3128"},
    {"treat_as_public", &type_public_ranges, AT(network), .example = "198.18.0.0/15"},
    {"ca_file", &type_ca_file, AT(network), .example = "corp-ca.pem"},
    {"wildcard_budget", .members = wildcard_budget},
    {0},
};

/* These are read into a struct network_policy of the role's own. */
static const struct key role[] = {
    {"allow", &type_allow, .members = allow_rule, .example = "example.com"},
    {"deny", &type_deny, .members = deny_rule, .example = "example.com"},
    {0},
};

static const struct key secret[] = {
    {"env", &type_member, .example = "API_KEY"},
    {"file", &type_member, .example = "~/.keys/example"},
    {"command", &type_member, .example = "gh"},
    {"refresh", &type_member, .example = "50m"},
    {"hosts", &type_member, .example = "api.example.com"},
    {"header", &type_member, .example = "x-api-key"},
    {"registry", &type_member, .example = "packages.example.com"},
    {"ids", &type_member, .example = "releases"},
    {"prefix", &type_member, .example = "github_pat_"},
    {0},
};

static const struct key filesystem[] = {
    {"workspace", &type_workspace, AT(filesystem.workspace), .example = "overlay",
     .flag = "--workspace"},
    {"home", &type_home, AT(filesystem.home), .example = "ephemeral", .flag = "--home"},
    {"bare_home", &type_boolean, AT(filesystem.bare_home), .example = "true"},
    {"copy", &type_patterns, AT(filesystem.copy), .example = "~/.vimrc", .flag = "--copy"},
    {"per_project", &type_patterns, AT(filesystem.per_project), .example = "~/.cache/ccache/"},
    {"read", &type_paths, AT(filesystem.read), .example = "~/datasets", .flag = "--read"},
    {"write", &type_writable, AT(filesystem.write), .example = "../build", .flag = "--write"},
    {"hide", &type_patterns, AT(filesystem.hide), .example = ".env", .flag = "--hide"},
    {"protect", &type_patterns, AT(filesystem.protect), .example = "Makefile"},
    {"sockets", &type_paths, AT(filesystem.sockets), .example = "$SSH_AUTH_SOCK"},
    {"devices", &type_paths, AT(filesystem.devices), .example = "/dev/ttyUSB0", .flag = "--device"},
    {"files", &type_files, AT(filesystem.files), .example = "/etc/tool.conf: color=never"},
    {0},
};

static const struct key env[] = {
    {"pass", &type_env_pass, AT(process.env_pass), .example = "CI", .flag = "--env"},
    {"set", &type_env_set, AT(process.env_set), .example = "TZ: UTC"},
    {0},
};

static const struct key process[] = {
    {"commands", &type_paths, AT(process.commands), .example = "git"},
    {"nested", &type_boolean, AT(process.nested), .example = "true", .flag = "--nested"},
    {"trace", &type_boolean, AT(process.trace), .example = "true", .flag = "--trace"},
    {"isolation", &type_isolation, AT(process.has_guest), .example = "vm", .flag = "--isolation"},
    {"root", &type_boolean, AT(process.root), .example = "true", .flag = "--root"},
    {"apparmor", &type_profile, AT(process.apparmor), .example = "agent"},
    {"deny_syscalls", &type_calls, AT(process.deny_syscalls), .example = "ptrace"},
    {"env", .members = env},
    {0},
};

static const struct key ssh[] = {
    {"hosts", &type_ssh_hosts, AT(ssh.hosts), .example = "git.example.com"},
    {"sign", &type_namespaces, AT(ssh.sign), .example = "git"},
    {0},
};

static const struct key limits[] = {
    {"memory", &type_size, AT(limits.memory), .example = "4GiB", .flag = "--memory",
     .least = 1 << 20, .most = INT64_MAX},
    {"cpus", &type_cpus, AT(limits.millicpus), .example = "2", .flag = "--cpus", .least = 10,
     .most = 1 << 24},
    {"pids", &type_number, AT(limits.pids), .example = "1024", .flag = "--pids", .least = 1,
     .most = 1 << 22},
    {"disk", &type_size, AT(limits.disk), .example = "10GiB", .flag = "--disk", .least = 1 << 16,
     .most = INT64_MAX},
    {"file_size", &type_size, AT(limits.file_size), .example = "1GiB", .least = 1,
     .most = INT64_MAX},
    {"open_files", &type_number, AT(limits.open_files), .example = "4096", .least = 4,
     .most = 1 << 30},
    {"cpu_time", &type_duration, AT(limits.cpu_time_ms), .example = "1h"},
    {"timeout", &type_duration, AT(limits.timeout_ms), .example = "8h", .flag = "--timeout"},
    {"connections", &type_number, AT(limits.connections), .example = "16384", .initial = 16384,
     .least = 1, .most = 1 << 24},
    {"log", &type_size, AT(limits.log), .example = "10GiB", .least = 1 << 16, .most = INT64_MAX},
    {0},
};

static const struct key top[] = {
    {"version", &type_version, .example = "1", .is_early = true},
    {"use", &type_use, .example = "./team.yaml", .flag = "--use", .is_early = true},
    {"mode", &type_mode, AT(mode), .example = "enforce", .flag = "--mode"},
    {"network", .members = network},
    {"secrets", &type_secrets, AT(secrets), secret,
     .example = "{env: API_KEY, hosts: [api.example.com]}"},
    {"ssh", .members = ssh},
    {"browser", &type_browser, AT(browser), .example = "login.example.com"},
    {"filesystem", .members = filesystem},
    {"process", .members = process},
    {"limits", .members = limits},
    {"roles", &type_roles, .members = role, .example = "ci: {allow: [example.com]}"},
    {"revoked", &type_revoked, AT(revoked), .example = "agent-7"},
    {0},
};

const struct key policy_root = {"a policy", .members = top};
