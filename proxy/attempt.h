/* A session, in the terms that enforce/verdict.h asks for. */
#pragma once

#include "proxy/session.h"

/* On its client, its host, port and protocol, and the request in hand if that has yet to be sent. */
struct attempt attempt_describe(struct session *session, enum attempt_kind kind);

/* The verdict on the trailers of the request that is under way. */
struct verdict attempt_judge_trailers(struct session *session, struct findings *found);
