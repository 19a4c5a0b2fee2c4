/* What `up` and `down` act on: this network namespace, another one, or an interface. */
#pragma once

#include "fwctl/options/options.h"

struct target {
    int network;
    bool is_elsewhere;     /* --pid or --netns */
    const char *interface; /* or "" */
    const char *path;      /* --netns, or NULL */
    pid_t member_pid;      /* a process that was in it when last we looked, or 0 */
    char description[256];
};

/* The options' fault, if they name a target wrongly. */
bool target_check_options(const struct options *options, struct error *error);

bool target_open(struct target *target, const struct options *options, struct error *error);
void target_close(struct target *target);

/* Whether anything but us still keeps the namespace: its name, or a process. */
bool target_exists(struct target *target);

/* Waits for other `up` and `down` commands of this user. Returns a descriptor that holds them off.
 */
int target_lock(struct error *error);
