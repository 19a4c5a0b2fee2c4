/*
 * The supervisor: what every placement has in common. It holds the policy, the log and the fence,
 * keeps a gate running on them, and reads nothing that the workload sends but a page's address.
 *
 *     supervisor_open → supervisor_start_gate → supervisor_serve → supervisor_loop
 *                     → supervisor_stop → supervisor_record_end → supervisor_free
 *
 * The command builds the fence between the first and the third.
 */
#pragma once

#include "audit/file.h"
#include "audit/seal.h"
#include "fwctl/firewall/fence.h"
#include "fwctl/supervisor/config.h"
#include "fwctl/supervisor/control.h"
#include "fwctl/supervisor/denial_report.h"
#include "fwctl/supervisor/exec.h"
#include "fwctl/supervisor/gate_process.h"
#include "fwctl/supervisor/host_watch.h"
#include "fwctl/supervisor/inside.h"
#include "fwctl/supervisor/placement.h"
#include "fwctl/supervisor/publish.h"
#include "fwctl/supervisor/renewal.h"
#include "fwctl/supervisor/services.h"
#include "fwctl/vault/vault.h"

enum {
    SANDBOX_ID_LENGTH = 6
};

struct supervisor {
    struct supervisor_config config;
    struct placement placement;
    char id[SANDBOX_ID_LENGTH + 1];
    struct event_base *base;
    struct policy *policy;
    struct digest policy_hash;
    struct vault vault;
    struct renewals renewals;
    struct strings exported_files; /* the files that ca_export.c is to remove */
    struct audit_file log;
    struct gate_memory *memory; /* no fork inherits the mapping */
    int memory_fd;
    int memory_segment;          /* -1, unless it stands in for that */
    struct shared_state *shared; /* in it */
    struct fence fence;
    struct inside inside; /* of a split fence */
    struct host_watch host;
    struct denial_report report;
    struct control control;
    struct execs execs;
    struct publication publication;
    struct service services[SERVICES];
    char *editable_policy;       /* see layers_edit_target */
    struct buffer allow_command; /* see verdict_explain */

    /* sealing.c */
    char *key_folder;
    struct public_key key;
    uint64_t sealed_at;
    uint64_t sealed_seq;
    uint64_t seals;    /* the gate's count, when the latest seal fell due */
    size_t seal_tries; /* for the seal that is due */

    struct gate_process gate;
    uint64_t gate_started_at;
    unsigned short_lives;    /* of the latest gates, in a row */
    struct error gate_death; /* its cause, until a `restart` record has told of it */
    struct event *restart;

    /* periodic.c and reloading.c */
    struct event *periodic;
    struct error rules_fault, interface_fault; /* why the fence may not hold; empty if it does */
    unsigned turns;
    uint64_t inputs_loaded; /* a hash of the policy files' versions */
    uint64_t inputs_seen;
    struct error reload_error; /* of the last reload; empty if it worked */
    bool policy_is_invalid;

    bool is_draining;   /* see supervisor_drain */
    bool has_timed_out; /* so the end does not wait for servers */
    uint64_t deadline;  /* of limits.timeout, or 0 */

    /* Each of these is set while that goes on failing, so that the user is told once. */
    bool restart_failed, seal_failed, rotation_failed;
};

/* For a command that tells a mistake in its options from a failure. supervisor_open does it too. */
bool supervisor_check_config(const struct supervisor_config *config, struct error *error);

/* Picks the id and opens the vault. supervisor_open does it, unless the command must fork first. */
bool supervisor_begin(struct supervisor *supervisor, const struct policy *policy,
                      struct error *error);

/* Takes `policy`. `config` and `placement` must be set, and the rest zeroed. */
bool supervisor_open(struct supervisor *supervisor, struct policy *policy, struct error *error);

/* The gate loads and confines itself meanwhile, so call it as soon as the placement is known in
 * full. */
bool supervisor_start_gate(struct supervisor *supervisor, struct error *error);

/* Writes the `start` record, with these members added, and returns once the gate is serving. */
bool supervisor_serve(struct supervisor *supervisor, struct cursor members,
                      struct cursor boundaries, struct error *error);

/* Runs the event loop until it is broken. From here on, messages wait in memory if they must. */
bool supervisor_loop(struct supervisor *supervisor, struct error *error);

/* For `up` and `serve`: points out a policy that does less than it may seem to. */
void supervisor_say_scope(const struct supervisor *supervisor);

/* Writes a record: through the gate if it runs, since the log has one writer at a time. */
void supervisor_record(struct supervisor *supervisor, const char *event, struct cursor members);

/* The same, but returns once it is written. */
bool supervisor_commit(struct supervisor *supervisor, const char *event, struct cursor members,
                       struct error *error);

/* Has the gate take the policy and the vault's keys, and write a record with `members`. If it
 * fails, the gate is to be replaced. */
bool supervisor_configure_gate(struct supervisor *supervisor, enum gate_occasion occasion,
                               const struct buffer *members, struct error *error);

/* Collects a gate that died, or that failed an order, and starts another soon. */
void supervisor_replace_gate(struct supervisor *supervisor);

/* Has the gate drain, after `delay_ms`. The loop ends once it has, or if there is no gate. */
void supervisor_drain(struct supervisor *supervisor, uint64_t delay_ms);

/* Stops the gate, which closes the network. `drain` lets out what a finished workload had sent. */
void supervisor_stop(struct supervisor *supervisor, bool drain);

/* The most bytes of `members` that limits.log leaves for that record, once the gate has stopped. */
size_t supervisor_room_for_end(const struct supervisor *supervisor);

/* Says why a start or a write of the log failed, and how to make room if the disk is full. */
void supervisor_say_failure(const struct error *error);

bool supervisor_record_end(struct supervisor *supervisor, struct cursor members,
                           struct cursor boundaries, struct error *error);

/* Safe after a supervisor_open that failed. */
void supervisor_free(struct supervisor *supervisor);

/* periodic.c: from now on, rotates the log, restores the rules, and follows the policy if asked to.
 */
bool periodic_start(struct supervisor *supervisor, struct error *error);
