/* A fenced network namespace, as the supervisor holds it: by its sockets. */
#pragma once

#include "fwctl/firewall/ruleset.h"
#include "fwctl/firewall/sockets.h"
#include "policies/rule.h"

struct fence {
    struct ruleset ruleset;
    struct descriptors descriptors; /* for the gate */
    int netfilter;
    int rtnl_fd;
    bool is_new;               /* the namespace has no table yet */
    bool wants_owner;          /* others could change the rules, so ask the kernel to stop them */
    bool is_owned;             /* and it does */
    struct digest rules_hash;  /* as they were loaded, if they want an owner */
    struct error bridge_fault; /* why inner containers are not served, if an interface is why */
};

static inline struct fence fence_make(void)
{
    return (struct fence){.netfilter = -1, .rtnl_fd = -1};
}

/* These three act on the namespace that this process is in. */
bool fence_open(struct fence *fence, struct error *error);
bool fence_listen(struct fence *fence, struct error *error); /* for all but the explicit proxy */
bool fence_begin_sandbox(struct fence *fence, struct error *error); /* opens every socket */

/* Adds the rules, addresses and routes. It takes only the sockets, so it works from outside too. */
bool fence_finish_sandbox(struct fence *fence, const struct policy *policy, struct error *error);

/* Fails if a localhost rule names a port that the fence needs. fence_load does it too. */
bool fence_check_policy(const struct fence *fence, const struct policy *policy,
                        struct error *error);

/* Replaces our table in one step, and touches no other. */
bool fence_load(struct fence *fence, const struct policy *policy, struct error *error);

/* Whether the rules are as fence_load left them. */
bool fence_is_intact(const struct fence *fence);

/* Removes the table of `interface`, or for "" the namespace's own along with its wiring. */
bool fence_remove(const struct fence *fence, const char *interface, struct error *error);

/* The interfaces that have a table of ours in this namespace, with "" for the namespace itself. */
bool fence_list_remains(struct strings *interfaces, struct error *error);

/* Whether the kernel would take the rules of a plain `up` here. It changes nothing. */
bool fence_check_shared(struct error *error);

/* Sockets keep their namespace, so a fence that is made inside can be tended from outside. */
bool fence_send(const struct fence *fence, int channel, struct error *error);
bool fence_receive(struct fence *fence, int channel, struct error *error);

/* Moves this process into the namespace `network`, for good. */
bool fence_enter(int network, struct error *error);

/* Calls `build` inside the namespace `network`, in another process if that is not ours. */
bool fence_build_in(struct fence *fence, int network,
                    bool (*build)(struct fence *, const void *context, struct error *),
                    const void *context, struct error *error);

/* Adds "network" to an open JSON object: the interfaces and rules that the kernel reports. */
bool fence_describe(const struct fence *fence, struct buffer *json, struct error *error);

/* The rules stay. */
void fence_close(struct fence *fence);
