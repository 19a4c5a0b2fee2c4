/*
 * A git push under a rule's `git`. Its commands are read ahead, and stay in the client's input, so
 * that the request then goes out like any other. One that is refused is answered as a forge would.
 */
#pragma once

#include "enforce/push.h"
#include "proxy/progress.h"

struct request;

/* Reads on. PROGRESS_DONE once push_facts has them, and PROGRESS_CUT if there is no memory. */
enum progress push_read(struct request *request);

/* NULL until they have been read. */
const struct push_facts *push_facts(const struct request *request);

/* Prepares git's report of a denial. False if `request`, which may be NULL, cannot take one. */
bool push_refuse(struct request *request, const struct verdict *verdict, const char *words);

/* git reads no report until it has sent its pack. This drops that, and then queues the report. */
enum progress push_drain(struct request *request);

void push_release(struct request *request);
