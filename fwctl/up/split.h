/*
 * A split fence. The container has no network, and its listeners are served from outside:
 *
 *     up --connect  ──SOCKET──  the listener, of up --accept or up --devcontainer
 *                               └─ a supervisor, for one network namespace at a time
 *                                  └─ fwctl-gate
 */
#pragma once

#include "fwctl/options/options.h"
#include "fwctl/supervisor/supervisor.h"
#include "gate/gate.h"

enum {
    LISTENER_ID_LENGTH = 8,
    NAMESPACES_MAX = 1024,
};

/*
 * What a listener and its supervisors share. The workload can end its sandbox, and may be able to
 * make another namespace, so what one sandbox has spent the next has spent too. Only a command on
 * the host clears it.
 */
struct history {
    bool is_serving;
    size_t count;
    uint64_t cookies[NAMESPACES_MAX]; /* of the namespaces that have had a sandbox */

    bool has_spent; /* else the rest means nothing */
    uint8_t hash_key[HASH_KEY_SIZE];
    struct budgets budgets;
    struct uploads uploads;
    struct approvals refusals;
};

/* The outside half. The strings are owned, and the paths absolute. */
struct split {
    const struct options *options;
    char id[LISTENER_ID_LENGTH + 1];
    char *socket;
    char *project;  /* the working directory */
    char *mounted;  /* the folder that the workload is taken to share; or NULL */
    char *exported; /* --devcontainer: the folder that the container sees; else NULL */
    char *ca_store; /* likewise: its authority, which it must not see */
    char *record;   /* in the runtime folder; see listeners.h */
    char *refusal;  /* beside that: why the last container got no sandbox */
    struct history *history;
};

/* These return the status to exit with. */
int split_connect(const struct options *options); /* connect.c */
int split_listen(const struct options *options);  /* listen.c */

/* accept.c: what must hold for each sandbox. It readies `supervisor` for supervisor_open. */
bool split_prepare(const struct split *split, struct supervisor *supervisor,
                   const struct policy *policy, struct error *error);

/* The whole of a supervisor: takes a connection from `listener`, and serves it to its end. */
_Noreturn void split_accept(const struct split *split, int listener);

/* devcontainer.c: fills in the paths, and makes the folders and the link. */
bool devcontainer_open(struct split *split, struct error *error);

/* The trust stores, at each start; and with `is_first`, the variables and the program too. */
bool devcontainer_export(const struct split *split, const struct vault *vault,
                         const struct policy *policy, bool is_first, struct error *error);

/* portable.c: puts this program in `folder`, in a form that runs in any image. */
bool portable_export(const char *folder, struct error *error);
