/*
 * A policy as loaded: the rules and settings of every file and flag, merged. Every list but the
 * resolvers and the inputs is sorted, so that the order in which it was written changes nothing.
 */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/host.h"
#include "base/list.h"

enum protocol {
    PROTOCOL_TCP,
    PROTOCOL_TLS,
    PROTOCOL_HTTP,
};

enum rule_kind {
    RULE_EXACT,      /* example.com */
    RULE_ONE_LABEL,  /* *.example.com */
    RULE_ANY_LABELS, /* **.example.com */
    RULE_ANY_HOST,   /* ** */
    RULE_ADDRESS,    /* 203.0.113.0/24 */
    RULE_LOCALHOST,  /* localhost:5432 */
};

/* The types of DNS record, besides addresses, that a rule can have answered. */
enum record_kind {
    RECORD_MX,
    RECORD_SRV,
    RECORD_TXT,
    RECORD_KINDS
};

struct rule {
    enum rule_kind kind;
    char *text;           /* in canonical form, as the log shows it: "*.example.com:22" */
    char *name;           /* for a wildcard, the part after it; NULL if the kind has none */
    struct prefix prefix; /* RULE_ADDRESS */
    uint16_t *ports;      /* none means 443 and 80 when allowing, and every port when denying */
    size_t port_count;
    bool has_protocol; /* else it follows from the port */
    enum protocol protocol;
    bool is_private;
    uint8_t records; /* a bit for each enum record_kind */

    /* A rule with any of these is "restricted", as is one with a budget. */
    bool inspect;           /* methods and paths imply it */
    struct strings methods; /* in upper case; none means any */
    struct strings paths;   /* patterns, in normal form; none means any */

    /* `git`: only git's own requests pass, which implies `inspect`. */
    struct strings git_repos; /* patterns; none if the rule has no such key */
    struct strings git_push;  /* patterns for branches; none means fetching alone */

    bool is_fallback; /* left out where it would narrow what another rule allows */

    bool has_upload;
    uint64_t upload; /* bytes */

    const char *source; /* a file, "preset NAME", or the flag that gave it */
    unsigned line;      /* 0 for a flag */
    const char *role;   /* NULL for a rule that all clients share */
};

struct network_policy {
    struct rule *allow;
    size_t allow_count;
    struct rule *deny;
    size_t deny_count;
    struct rule *quiet; /* written like deny rules; see policy_is_quiet */
    size_t quiet_count;
    struct rule_index *quiet_index; /* NULL if there are none */
    struct endpoint *resolvers;     /* none means the host's own */
    size_t resolver_count;
    struct prefix *treat_as_public;
    size_t treat_as_public_count;
    uint64_t budget_names; /* for each wildcard rule, an hour */
    uint64_t budget_bytes;
    struct strings ca_files; /* absolute */
    struct strings roots; /* their contents, as PEM, in no order; policy_parse leaves this empty */
    /* A URL, "environment" or "none"; NULL leaves it to the placement. policy_format leaves out a
     * URL's user and password. */
    char *parent;
};

#define PLACEHOLDER_STEM "fwctl-placeholder-"

/* Its value is no part of a policy. */
struct secret {
    char *env;
    char *file;             /* absolute; NULL if the value is in the caller's variable `env` */
    struct strings command; /* that prints the value, in the place of those two; or empty */
    uint64_t refresh_ms;    /* after which that is run again; 0 for only after a 401 */
    char *header;           /* in lower case */
    char *placeholder;      /* what the workload holds: its prefix, PLACEHOLDER_STEM and `env` */
    struct rule *hosts;     /* patterns for names; one with no ports is for every port */
    size_t host_count;

    /*
     * It stands for whatever tokens the caller's package clients keep for its one host. `env` is
     * then "HOST:PORT", and no variable. `ids` name tokens that the caller ties to no host.
     */
    bool is_registry;
    struct strings ids;

    const char *source;
    unsigned line, column;
};

struct secrets {
    struct secret *items; /* no two have the same `env` */
    size_t count;
};

enum workspace_mode {
    WORKSPACE_WRITE,
    WORKSPACE_READ,
    WORKSPACE_OVERLAY,
    WORKSPACE_REVIEW,
    WORKSPACE_MODES
};

extern const char *const workspace_mode_names[WORKSPACE_MODES];

/* Paths are as written. The launcher expands "~" and "$NAME", and starts the rest at the workspace.
 */
/* An entry of `hide` or `protect`: a path, a glob or an exception. */
struct pattern {
    char *text;
    size_t layer; /* which of policy_load's files brought it; the flags come after the last */
    bool is_presets;
    uint8_t ceiling; /* which of the ceilings brought it, from 1; or 0 */
};

/* In the order in which they were read. */
struct patterns {
    struct pattern *items;
    size_t count;
};

struct filesystem_policy {
    enum workspace_mode workspace;
    bool has_workspace; /* it is not just the default */
    char *home;         /* the name of a kept home, or NULL for an ephemeral one */
    bool bare_home;     /* the user's set-up is not carried in */
    struct strings read;
    struct strings write;
    bool grants_project; /* `write` names $FWCTL_PROJECT itself, which is kept out of the list */
    struct patterns hide;
    struct patterns protect;
    struct patterns copy, per_project; /* paths in the home, with no globs */
    struct strings sockets;
    struct strings devices;
    struct strings files; /* PATH=TEXT, where PATH starts with /etc/ or ~/ */
    bool has_own_files;   /* some are no preset's, and so may not go unapplied */
};

struct process_policy {
    struct strings commands; /* none means any */
    bool nested;
    bool trace;
    bool has_guest; /* isolation: vm */
    bool root;      /* in that guest */
    char *apparmor; /* a profile's name, or NULL */
    struct strings deny_syscalls;
    struct strings env_pass; /* NAME */
    struct strings env_set;  /* NAME=VALUE; a later one wins, and any wins over env_pass */
    bool is_env_bounded;     /* by a ceiling, so an empty env_pass never means all */
};

/* With neither, the sandbox gets no agent. */
struct ssh_policy {
    struct strings hosts; /* to log in to, as "HOST" or "HOST:PORT" */
    struct strings sign;  /* namespaces of SSHSIG */
};

/* 0 means that the user set none. Sizes are in bytes. */
struct limits_policy {
    uint64_t memory;
    uint64_t millicpus;
    uint64_t pids;
    uint64_t disk;
    uint64_t file_size;
    uint64_t open_files;
    uint64_t cpu_time_ms;
    uint64_t timeout_ms;
    uint64_t connections; /* has a default */
    uint64_t log;
    bool is_pids_bound, is_disk_bound, is_log_bound; /* see limit_in_force */
};

/* A limit that is only a ceiling's bound never raises the `usual` one, which is 0 for none. */
static inline uint64_t limit_in_force(uint64_t limit, bool is_bound, uint64_t usual)
{
    return !limit || (is_bound && usual && usual < limit) ? usual : limit;
}

enum {
    PUBLISHED_PORTS_MAX = 128
};

struct port_mapping {
    uint16_t port;      /* the sandbox's */
    uint16_t host_port; /* 0 for any that is free */
};

struct ports {
    struct port_mapping items[PUBLISHED_PORTS_MAX];
    size_t count;
};

/* "[HOST_PORT:]PORT". */
bool port_mapping_parse(struct cursor text, struct port_mapping *mapping, struct error *error);

enum mode {
    MODE_ENFORCE,
    MODE_ASK,
    MODE_OBSERVE,
};

/* A file as it was when it was read. The paths are as in the policy's `inputs`, unless it was a
 * pipe. */
struct policy_reading {
    char *path;
    char *top; /* the file that the caller named, and that led to this one; perhaps itself */
    struct digest content;
};

enum {
    CEILINGS_MAX = 16
};

/* See policies/ceiling.h. */
struct ceiling {
    char *path;
    struct policy *policy;
    bool bounds_hosts;   /* it has network.allow, if only an empty one */
    struct strings keys; /* that it has */
};

/* Zeroed is none. */
struct ceilings {
    struct ceiling *items;
    size_t count;
    struct digest hash; /* of what they say, however it is spelt */
};

struct policy {
    struct ceilings ceilings; /* a role's `merged` has none, but is bound by these */
    bool is_ceiling;          /* so its secrets are only a list, and turn on no inspection */
    enum mode mode;
    struct network_policy network;
    struct secrets secrets;
    struct role *roles; /* sorted by name; see policy_for_role */
    size_t role_count;
    struct strings revoked; /* names whose tokens are refused; sorted */
    struct ports
        publish; /* network.publish, which unlike the rest is fixed when a command starts */
    struct filesystem_policy filesystem;
    struct process_policy process;
    struct ssh_policy ssh;
    struct strings browser; /* patterns for the hosts of pages that may be opened outside */
    struct limits_policy limits;
    char *project;         /* the folder of the project's file, or NULL; no part of the format */
    size_t project_layer;  /* of that file */
    struct strings inputs; /* the absolute path of every file that was read, links unresolved */
    struct policy_reading *readings;
    size_t reading_count;
    bool has_pipe; /* one of those was a pipe, which a reload would find empty */
    struct rule_index *index;
    struct strings sources; /* files and pipes as they were named; owns each rule's `source` */
};

struct role {
    char *name;
    struct network_policy own; /* only `allow` and `deny` */

    /* The gate's keys, with `own` among the rules. It owns its index and its two arrays of rules,
     * and borrows all else. */
    struct policy merged;
};

static inline bool policy_has_ssh_agent(const struct policy *policy)
{
    return policy->ssh.hosts.count + policy->ssh.sign.count > 0;
}

/* The last step in making a policy: sorts its rules and roles, and builds their indexes. */
bool policy_index(struct policy *policy, struct error *error);

void secret_free(struct secret *secret);
void policy_free(struct policy *policy);
void ceiling_free(struct ceiling *ceiling);
void ceilings_free(struct ceilings *ceilings);

/*
 * What applies to a client with `role`: a policy to decide by, with that role's rules added. It
 * lives as long as `policy`. For "" or a role that is not listed, it is `policy` itself.
 */
const struct policy *policy_for_role(const struct policy *policy, const char *role);

bool policy_revokes(const struct policy *policy, const char *name);

/* Clients and roles: 1 to 63 letters, digits and "-_.@:/+". */
enum {
    CLIENT_NAME_MAX = 63
};
bool client_name_is_valid(struct cursor name);

const char *mode_name(enum mode mode);
const char *protocol_name(enum protocol protocol);

/* What a rule for `port` speaks when it does not say. */
enum protocol protocol_default(uint16_t port);

enum {
    VARIABLE_NAME_MAX = 255
};

bool policy_is_variable_name(struct cursor name);
