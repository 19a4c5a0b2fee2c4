/*
 * A live sandbox's control socket, $XDG_RUNTIME_DIR/fwctl/ID.sock, which answers only its own user.
 * A connection carries one request, which is a type and perhaps data, and one reply, whose text is
 * in a file.
 *
 * A supervisor that is stopped cannot answer, so its answer to CONTROL_IDENTIFY is also kept in
 * ID-facts.json. Every other file of a sandbox in that folder is named ID-SOMETHING too.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "base/address.h"
#include "base/digest.h"
#include "base/error.h"

#define CONTROL_SUFFIX       ".sock"
#define CONTROL_FACTS_SUFFIX "-facts.json"

enum control_request {
    CONTROL_IDENTIFY,  /* a JSON object; and for a fence of `up`'s, its namespace as a second
                          descriptor */
    CONTROL_STATUS,    /* the same object, with all that takes longer to find out */
    CONTROL_RELOAD,    /* the data may be a struct control_edit */
    CONTROL_STOP,      /* the connection closes once the supervisor has gone */
    CONTROL_QUESTIONS, /* of ask mode */
    CONTROL_ANSWER,    /* the data is a struct approval */
};

/* The user's own command changed a file from one content to the other. */
struct control_edit {
    struct digest before;
    struct digest after;
};

/* The statuses that a command exits with. */
enum control_reply {
    CONTROL_DONE = 0,
    CONTROL_FAILED = 1,
    CONTROL_INVALID = 2,
};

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

void control_close(struct control *control);

/* Binds or connects to the socket `name` in `folder`, however long the folder's path is. */
bool control_address(int fd, int folder, const char *name,
                     int (*use)(int, __CONST_SOCKADDR_ARG, socklen_t));
