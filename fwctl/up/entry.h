/*
 * The COMMAND of `fwctl up --user USER -- COMMAND`: a child with that identity, no privilege, and
 * every bound that needs no namespace. It is confined before the network is touched, and waits to
 * be started.
 */
#pragma once

#include <signal.h>

#include "base/account.h"
#include "fwctl/supervisor/supervisor.h"
#include "launcher/workload/command.h"
#include "policies/policy.h"

struct entry {
    struct account account;
    gid_t groups[256];
    size_t group_count;
    struct strings environment;
    struct command command;
    pid_t pid; /* 0 unless it runs */
    int channel;
    int landlock_abi;
    struct buffer late_variables; /* each ends with a NUL */
    struct buffer boundaries;
};

/* First. `user` is NAME or UID, and then perhaps ":GROUP" or ":GID". */
bool entry_find_user(struct entry *entry, const char *user, struct error *error);

/* After supervisor_begin. A preset's home and login port are taken out of `policy`. */
bool entry_create(struct entry *entry, struct supervisor *supervisor, struct policy *policy,
                  char **command, struct error *error);

void entry_set_variable(struct entry *entry, const char *name, const char *value);

/* Reads `boundaries` from the kernel. If the command has been reaped, they stay as they were. */
void entry_read_back(struct entry *entry, const struct policy *policy);

bool entry_start(struct entry *entry, struct error *error);

/* Ends every descendant of this process, and waits until they have gone. */
void entry_end(struct entry *entry);

void entry_free(struct entry *entry);
