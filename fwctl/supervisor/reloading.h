/* Loading a live sandbox's policy again. Either all of the new one applies, or nothing changes. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* `by` is for the record, and `edit` may be NULL. `outcome` gets one line for the user. */
enum control_reply reload_policy(struct supervisor *supervisor, const char *by,
                                 const struct control_edit *edit, struct buffer *outcome);

/* The same, for a signal or a watch: the line goes to standard error. */
void reload_and_say(struct supervisor *supervisor, const char *by);

/* A number that changes when any file does that the policy came from, or could. */
uint64_t reload_inputs_version(const struct supervisor *supervisor);

/* Fails if the workload could have written one of a policy's files, and it is not trusted, nor as
 * `loaded` has it, nor that after `edit`. Those two may be NULL. */
bool reload_check_writers(const struct placement *placement, const struct policy *policy,
                          const struct policy *loaded, const struct control_edit *edit,
                          struct error *error);

/* At the start: vets the secrets' commands, if there are any, and the files that name them. */
bool reload_check_commands(const struct placement *placement, const struct policy *policy,
                           struct error *error);

/* Once the control socket is open: takes the edits that found no socket to tell. */
bool reload_if_edited(struct supervisor *supervisor, struct error *error);
