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

/*
 * Git rewrites a URL only once. So if `key` is a "url.BASE.insteadOf" whose BASE is ssh, and would
 * go over https as a remote, this gives it that BASE. It leaves any other key alone.
 */
void git_remote_mend_key(const struct policy *policy, char *key, size_t size);

/*
 * Has git send the placeholder to each host that has a `git` rule and a secret, and take ssh
 * remotes there over https. The settings are in a variable, so no file is left with them. With a
 * `view`, the workspace's own remotes count too, whatever their user and port. False if there is
 * no memory.
 */
bool git_remote_equip(const struct policy *policy, struct view *view, struct strings *environment);
