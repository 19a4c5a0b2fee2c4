/*
 * What the gate's keyring is made from. The sandbox's init is a fork of the supervisor, so nothing
 * private may lie in its heap, stack or environment: that is all in secure buffers.
 *
 *     vault_open;   at each reload, vault_stage and then vault_commit or vault_discard
 */
#pragma once

#include "base/digest.h"
#include "fwctl/vault/config.h"
#include "fwctl/vault/secure_buffer.h"

enum {
    VAULT_KEPT, /* what cannot be had again: the authority, and variables taken from the caller */
    VAULT_CURRENT,
    VAULT_STAGED,
    VAULT_BUFFERS
};

enum {
    VAULT_SECRET_MAX = 16 << 10
};

/* Zeroed is empty. */
struct vault {
    const char *default_parent; /* for a policy that names none; set it before vault_open */
    const struct vault_config *config;
    bool has_warned_of_parent;
    bool has_read_roots;
    struct secure_buffer buffers[VAULT_BUFFERS];
    struct buffer certificates; /* PEM: the authority's, then those above it; empty without one */
    struct buffer
        system_roots; /* as they were at the start, since a workload may have changed them */
    struct strings first_variables; /* those of the secrets at the start */
    struct strings first_files;
};

/* Call it before any fork. It takes secrets, and proxy URLs with a password, out of the
 * environment. */
bool vault_open(struct vault *vault, const struct policy *policy, const struct vault_config *config,
                const char *sandbox, struct error *error);
void vault_free(struct vault *vault);

/* Reads all that `policy` needs, but runs no command. `old` is the policy in force, or NULL. No
 * error quotes a value. */
bool vault_stage(struct vault *vault, const struct policy *policy, const struct policy *old,
                 struct error *error);
bool vault_stage_differs(const struct vault *vault);
void vault_commit(struct vault *vault);
void vault_discard(struct vault *vault);

/* Why `value` cannot be a secret's, as words to follow its name; or NULL. */
const char *vault_find_flaw(struct cursor value);

/* False if it has never held anything. */
bool vault_is_used(const struct vault *vault);

/* An anonymous file for GATE_CONFIGURE, or -1. */
int vault_make_keyring(const struct vault *vault, const struct policy *policy);

/* Around a fork whose child needs the keys: first with true, and then with false. */
bool vault_keep_on_fork(struct vault *vault, bool inherits, struct error *error);

/* As json_add_string, with the values that it holds and the logins in URLs masked. */
void vault_add_masked(const struct vault *vault, struct buffer *json, const char *key,
                      const char *text);

/* Adds "inspection" to an open JSON object, if there is any. */
void vault_describe(const struct vault *vault, const struct policy *policy, struct buffer *json);

/* Adds "parent", without its credentials, and what follows from it; if there is one. */
void vault_describe_parent(const struct vault *vault, struct buffer *json);

/* Adds "token_keys", the ids of the keys that may sign tokens; if there are any. */
void vault_describe_token_keys(const struct vault *vault, struct buffer *json);

/* Who gave the clients their placeholders. */
enum vault_clients {
    CLIENTS_OTHER,
    CLIENTS_COMMAND,      /* fwctl, at the start */
    CLIENTS_DEVCONTAINER, /* the engine, when it made the container */
};

/* Appends a clause for each part of a reloaded `policy` that a restart alone can bring about. */
void vault_advise(const struct vault *vault, const struct policy *policy,
                  enum vault_clients clients, struct buffer *outcome);

/* commands.c: a digest of a secret's variable and command, which is empty without memory; and the
 * secret that has it, or NULL. */
struct digest vault_identify_command(const struct secret *secret);
const struct secret *vault_find_command(const struct policy *policy, const struct digest *command);

/* These replace what a secret's command gave last. `value` is a file. */
bool vault_set_value(struct vault *vault, const char *env, int value, bool *is_new,
                     struct error *error);
void vault_set_fault(struct vault *vault, const char *env, const char *fault);

/* Adds "secret_faults", a line for each secret that has no value; if there are any. */
void vault_describe_faults(const struct vault *vault, struct buffer *json);

/* Whether the caller's environment had the secret's variable, with more than its placeholder. */
bool vault_took_key(const struct vault *vault, const struct secret *secret);

/* In a child: puts back the variables that were taken from the caller. */
bool vault_restore_variables(const struct vault *vault);

/* ca.c: makes one, or loads the user's, in a child that takes its traces with it. */
bool vault_obtain_ca(struct vault *vault, const struct policy *policy,
                     const struct vault_config *config, const char *sandbox, struct error *error);
