/* The trials of `fwctl doctor`. They print nothing: what a failure means depends on the others. */
#pragma once

#include "policies/policy.h"

struct trial {
    bool has_passed;
    bool is_skipped; /* the kernel has it turned off, and fwctl does without */
    struct error error;
};

enum capture_trial {
    CAPTURE_TCP_V4,
    CAPTURE_TCP_V6,
    CAPTURE_DNS,
    CAPTURE_REJECTION,
    CAPTURE_TRIALS
};

/* Builds a sandbox as `run` does, tries its network, and ends it. Leaves the working folder at /.
 */
bool doctor_try_sandbox(struct trial captures[CAPTURE_TRIALS], struct error *error);

/* Sends packets: call it only in a new namespace, which it wires. False if that cannot be done. */
bool doctor_try_capture(const struct policy *policy, struct trial captures[CAPTURE_TRIALS],
                        struct error *error);

/* The steps by which the gate confines itself, each in a child, since none can be undone. */
bool doctor_try_landlock(struct error *error);
bool doctor_try_seccomp(struct error *error);
bool doctor_try_gate_uid(struct error *error);
