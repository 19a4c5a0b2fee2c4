/* What a caller asks the launcher to run, and how the launcher calls back. */
#pragma once

#include "base/account.h"
#include "base/buffer.h"
#include "policies/policy.h"

/* Where the list of denials appears inside. */
#define LAUNCHER_DENIALS_PATH "/run/fwctl/denials"

/* With a CA: its certificate, and that with the roots that the workload trusts anyway. */
#define LAUNCHER_CA_PATH     "/run/fwctl/ca.pem"
#define LAUNCHER_BUNDLE_PATH "/run/fwctl/ca-bundle.pem"

/* The sockets of the policy's `ssh` and `browser`. */
#define LAUNCHER_SSH_AGENT_PATH "/run/fwctl/ssh-agent"
#define LAUNCHER_BROWSER_PATH   "/run/fwctl/browser"

struct init;
struct kept;
struct view;

struct launch_user {
    struct account account;
    gid_t groups[256];
    size_t group_count;
};

/* A socket of the caller's, which is at `source` until launcher_create has returned. */
struct launch_socket {
    const char *source; /* NULL for none */
    const char *path;   /* inside */
};

/* What runs a sandbox's commands under a kernel of their own; see launcher/vm/vm.h. */
struct launch_guest {
    int fds[5]; /* that init keeps for `run`; -1 for none */

    /* Adds what it needs, before anything is hidden. */
    void (*plan)(struct launch_guest *guest, struct view *view, struct strings *environment);

    /* In init, once the view is built, and before it gives up its capabilities. */
    bool (*enter)(struct launch_guest *guest, struct error *error);

    /* In a child of the confined init. It sends INIT_READY on `orders`, and then takes them. */
    void (*run)(struct launch_guest *guest, const struct init *init, int orders);
};

struct launch {
    const struct policy *policy;
    char *const *command; /* NULL for the user's shell */

    /* Something that the user should hear, as one line. */
    void (*notice)(void *context, const char *text);

    /* The sandbox is empty. In place: the command has exited, or its time is up. */
    void (*on_exit)(void *context);

    void *context;

    /* With a `user`, the workload runs in place: as that user, in the caller's namespaces. */
    const struct launch_user *user;
    const struct strings *readable; /* files that stay so, whatever the filesystem keys say */
    bool (*equip)(void *context, struct strings *environment, struct error *error);
    void (*on_confined)(void *context); /* called in the workload's process */

    /* The rest is for a sandbox. */
    bool is_idle;               /* it runs no command of its own, and lasts until launcher_end */
    bool is_detached;           /* its command's streams are /dev/null */
    const char *id;             /* the sandbox's, for naming what is made for it */
    const char *const *protect; /* absolute paths to keep read-only, besides the policy's inputs */
    const char *leftovers[2];   /* files of the caller's, to remove should the caller be killed */
    struct cursor resolv_conf;  /* the content of /etc/resolv.conf inside */
    /*
     * Where changes are kept; the launcher creates it if the workspace's mode needs it. One that is
     * open already is shown again: to go on in, or with `only_reads_kept`, to look at. NULL is for
     * a trial that is never started.
     */
    struct kept *kept;
    bool only_reads_kept;
    const char *name, *log; /* the sandbox's, for a new one to record */

    struct launch_guest *guest; /* or NULL */
    struct launch_socket sockets[2];
    struct cursor ca; /* PEM: a certificate for the workload to trust; or empty */

    /*
     * Called once, in another process that is in the sandbox's user and network namespaces and has
     * every capability there, before the file view is built. It wires the network, sends its
     * sockets out by a channel of its own, and adds "NAME=VALUE" variables for the workload. The
     * launcher closes every descriptor of that process afterwards.
     */
    bool (*wire)(void *context, struct strings *environment, struct error *error);

    /* Called in the caller's process while that one builds the file view; or NULL. */
    bool (*finish_wiring)(void *context, struct error *error);

    /* A file's `protection` ("held", "protect" or "hide") lapsed, as when it was replaced. */
    void (*on_gap)(void *context, const char *path, const char *protection, bool is_covered);

    /* In the janitor, once the caller was killed and the sandbox is empty. */
    void (*on_orphaned)(void *context);

    /* The caller goes on after Ctrl-Z, and the workload will when this returns. */
    void (*on_resume)(void *context);
};

/* Tells the user one line. It may hold names that a workload chose, so it is made printable. */
void notice_printf(const struct launch *launch, const char *format, ...) PRINTF(2, 3);
