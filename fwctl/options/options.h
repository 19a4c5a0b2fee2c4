/* The command line. One table holds every option, the commands that take it, and its help. */
#pragma once

#include <stdio.h>

#include "fwctl/supervisor/config.h"

/* A command names the groups that it takes. */
enum option_group {
    OPTIONS_POLICY = 1 << 0,
    OPTIONS_RECORD = 1 << 1,
    OPTIONS_RUN = 1 << 2,
    OPTIONS_UP = 1 << 3,
    OPTIONS_TARGET = 1 << 4,
    OPTIONS_JSON = 1 << 5,
    OPTIONS_STATUS = 1 << 6,
    OPTIONS_INIT = 1 << 7,
    OPTIONS_EDIT = 1 << 8,
    OPTIONS_ALLOW = 1 << 9,
    OPTIONS_TRUST = 1 << 10,
    OPTIONS_CHECK = 1 << 11,
    OPTIONS_APPROVE = 1 << 12,
    OPTIONS_LOG = 1 << 13,
    OPTIONS_KEY = 1 << 14,
    OPTIONS_REPORT = 1 << 15,
    OPTIONS_PRUNE = 1 << 16,
    OPTIONS_CA = 1 << 17,
    OPTIONS_EXPLAIN = 1 << 18,
    OPTIONS_SERVE = 1 << 19,
    OPTIONS_TOKEN = 1 << 20,
    OPTIONS_PATHS = 1 << 21, /* no option: what follows "--" is `paths` */
    OPTIONS_DIFF = 1 << 22,
    OPTIONS_APPLY = 1 << 23,
    OPTIONS_EXEC = 1 << 24, /* with OPTIONS_PATHS, whose `paths` are then the command */
    OPTIONS_DOCTOR = 1 << 25,
    OPTIONS_IMPORT = 1 << 30,
};

/* For options_parse: any number of operands, among which options may stand. */
#define OPERANDS_ANY (SIZE_MAX - 1)

/* What was not given is 0, false or NULL. */
struct options {
    struct strings policy_files;
    struct strings ceilings;
    struct policy_flag *policy_flags;
    size_t policy_flag_count;
    const char *log;
    uint64_t log_max_size;
    uint64_t log_keep;
    const char *name;
    const char *resume;
    const char *kernel;
    const char *accel;
    bool detach;
    uint64_t owner;
    uint64_t status_fd;
    const char *cwd;
    struct strings environment;
    const char *timeout;
    uint64_t pid;
    const char *netns;
    const char *interface;
    const char *accept;
    const char *connect;
    const char *listen;
    const char *metrics;
    struct strings token_keys;
    const char *tls_cert;
    const char *tls_key;
    const char *drain_delay;
    const char *drain_timeout;
    const char *ttl;
    const char *user;
    const char *workload;
    uint64_t gate_uid;
    const char *ca_cert;
    const char *ca_key;
    const char *ca_export;
    const char *share;
    const char *key_folder;
    const char *messages;
    bool foreground;
    bool watch;
    bool closed;
    bool json;
    bool all;
    bool devcontainer;
    bool push;
    bool force;
    struct strings imports;
    const char *format, *sense;
    struct strings from;
    struct strings presets;
    bool is_allow_file, is_deny_file;
    bool revoke;
    bool effective;
    bool strict;
    bool schema;
    const char *role;
    struct strings yes;
    struct strings no;
    bool follow;
    bool denied;
    const char *key;
    bool markdown;
    bool stat;
    const char *older_than;
    struct strings homes, projects;
    bool trust;
    bool dry_run;
    bool fail_on_deny;
    bool fail_on_observe;
    bool quiet;
    bool allow_anonymous;
    bool help;
    size_t given;    /* how many options there were */
    char **operands; /* NULL-terminated */
    char **paths;    /* likewise; NULL without a "--" */
};

/*
 * `arguments` follow the command's name, and are reordered. Options end at "--"; and at the first
 * operand if there may be any number of those, since they are then another program's command line.
 */
bool options_parse(char **arguments, unsigned groups, size_t operands_max, struct options *options,
                   struct error *error);
void options_free(struct options *options);

void options_print_help(FILE *out, unsigned groups);

/* These two borrow from `options`. */
struct layers options_layers(const struct options *options);
struct supervisor_config options_supervisor(const struct options *options);
