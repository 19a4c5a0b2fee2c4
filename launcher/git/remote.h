/* Git's remotes, and the settings that lead them through a policy's `git` rules. */
#pragma once

#include "launcher/fs/steps.h"

struct git_remote {
    struct host host; /* a name */
    uint16_t port;
    bool is_ssh;        /* else it is https */
    struct cursor lead; /* all before `path` */
    struct cursor path; /* with no slash at its start */
};

/* git-clone(1), "GIT URLS". False unless it is https or ssh, at a name. */
bool git_remote_parse(struct cursor url, struct git_remote *remote);

/* "https://HOST[:PORT]/" */
struct git_base {
    char text[sizeof("https://:65535/") + HOSTNAME_MAX];
};

/* Where an ssh remote goes instead: false unless its host has a `git` rule, and ssh is denied. */
bool git_remote_over_https(const struct policy *policy, const struct git_remote *remote,
                           struct git_base *base);

/*
 * Has git send the placeholder to each host that has a `git` rule and a secret, and take ssh
 * remotes there over https. The settings are in a variable, so no file is left with them. With a
 * `view`, the workspace's own remotes count too, whatever their user and port. False if there is
 * no memory.
 */
bool git_remote_equip(const struct policy *policy, struct view *view, struct strings *environment);
