/* The supervisor's end of the control socket. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "base/cursor.h"
#include "base/error.h"
#include "fwctl/control_protocol.h"

struct supervisor;

/* Zeroed is closed. */
struct control {
    char *path;
    char *facts_path;
    struct event *listener;
    LIST_HEAD(, control_client) clients;
};

/* Fills in the two paths. control_open does it, unless the command needs them sooner. */
bool control_name(struct control *control, const char *id, struct error *error);

bool control_open(struct supervisor *supervisor, struct error *error);

/* Writes the facts again. If that fails there are none, and commands assume the worst. */
void control_keep_facts(const struct supervisor *supervisor);

/* Deals now with the requests that came while this process was stopped. */
void control_catch_up(struct supervisor *supervisor);

/* Replies to those who stopped a sandbox. */
void control_report_end(struct control *control, enum control_reply reply, struct cursor text);

void control_close(struct control *control);

/* Answers the reloads that waited for the secrets' commands. */
void control_finish_reloads(struct control *control);
