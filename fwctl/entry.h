/* The COMMAND of `fwctl up --user USER -- COMMAND`: a child with that identity and no privilege. */
#pragma once

#include <signal.h>

#include "base/account.h"
#include "launcher/command.h"
#include "policies/policy.h"

struct entry {
    struct account account;
    gid_t groups[256];
    size_t group_count;
    struct strings environment;
    struct command command;
    pid_t pid; /* 0 unless it runs */
};

/* `user` is NAME or UID, and then perhaps ":GROUP" or ":GID". */
bool entry_prepare(struct entry *entry, const char *user, char *const *command,
                   const struct policy *policy, struct error *error);

bool entry_set_variable(struct entry *entry, const char *name, const char *value,
                        struct error *error);

/* `mask` is the signal mask that the command starts with. */
bool entry_start(struct entry *entry, const sigset_t *mask, struct error *error);

void entry_free(struct entry *entry);
