/* What the files of the vault share. */
#pragma once

#include "fwctl/vault/vault.h"

/* Moves a variable, if it is set, from the environment to VAULT_KEPT, as a KEY_SECRET. */
bool vault_take_variable(struct vault *vault, const char *name, struct error *error);

/* Opens a regular file, or returns -1. */
int vault_open_file(const char *path, struct error *error);

/* Each adds an item to VAULT_STAGED. A file's is named by its path. */
bool vault_stage_value(struct vault *vault, enum key_kind kind, struct cursor value,
                       struct error *error);
bool vault_stage_file(struct vault *vault, enum key_kind kind, const char *path, bool trims,
                      struct error *error);

/* Fills `system_roots`, the first time. */
bool vault_read_roots(struct vault *vault, const struct policy *policy, struct error *error);

/* commands.c: keeps what the same command gave under `old`, which may be NULL. */
bool vault_stage_command(struct vault *vault, const struct secret *secret, const struct policy *old,
                         struct error *error);

/* parent.c */
bool vault_stage_parent(struct vault *vault, const struct policy *policy, struct error *error);

/* listener.c: --token-key, --tls-cert and --tls-key. */
bool vault_stage_listener(struct vault *vault, struct error *error);
