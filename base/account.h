/*
 * Users and groups, straight from /etc/passwd and /etc/group. getpwnam would load the host's NSS
 * modules, which a static binary cannot do, and which may use the network.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct account {
    uid_t uid;
    gid_t gid;
    char name[256];
    char home[PATH_MAX];
    char shell[PATH_MAX];
};

/* False if there is no such entry. */
bool account_by_uid(uid_t uid, struct account *account);
bool account_by_name(const char *name, struct account *account);
bool account_group_by_name(const char *name, gid_t *gid);

/* The groups that list `user` as a member, at most `capacity` of them; returns how many. */
size_t account_groups(const char *user, gid_t *groups, size_t capacity);
