/* When the secrets' commands run, and what the gate is given when they have. */
#pragma once

#include <sys/queue.h>

#include "base/buffer.h"
#include "base/error.h"

struct supervisor;

LIST_HEAD(renewals, renewal);

/* Runs each in turn and waits for it, so that it can prompt. That one fails is no error. */
bool renewals_start(struct supervisor *supervisor, struct error *error);

/* After a reload: soon runs the commands that are new, or `all` of them. */
void renewals_follow(struct supervisor *supervisor, bool all);

/* Whether a run that a reload asked for is still to end. */
bool renewals_are_reloading(const struct renewals *renewals);

/* Appends a clause for each command that a reload has not had a value from. */
void renewals_advise(const struct renewals *renewals, struct buffer *outcome);

/* For GATE_RENEW. It only sets a timer, so it is safe while the gate is being waited for. */
void renewals_note_rejection(struct renewals *renewals, const char *env);

void renewals_stop(struct renewals *renewals);
