/*
 * A live sandbox's control socket, $XDG_RUNTIME_DIR/fwctl/ID.sock, which answers only its own user.
 * A connection carries one request, which is a type and perhaps data, and one reply, whose text is
 * in a file.
 *
 * A supervisor that is stopped cannot answer, so its answer to CONTROL_IDENTIFY is also kept in
 * ID-facts.json. Every other file of a sandbox in that folder is named ID-SOMETHING too.
 */
#pragma once

#include "base/digest.h"

#define CONTROL_SUFFIX       ".sock"
#define CONTROL_FACTS_SUFFIX "-facts.json"

#define CONTROL_PLACEMENT_RUN   "run"
#define CONTROL_PLACEMENT_SERVE "serve"
#define CONTROL_PLACEMENT_SPLIT "split"

enum control_request {
    CONTROL_IDENTIFY,  /* a JSON object; and for a fence of `up`'s, its namespace as a second
                          descriptor */
    CONTROL_STATUS,    /* the same object, with all that takes longer to find out */
    CONTROL_RELOAD,    /* the data may be a struct control_edit */
    CONTROL_STOP,      /* the connection closes once the supervisor has gone; that of a sandbox
                          replies only then, with its last messages if it is detached */
    CONTROL_QUESTIONS, /* of ask mode */
    CONTROL_ANSWER,    /* the data is a struct approval */
    CONTROL_EXEC,      /* see fwctl/supervisor/exec_protocol.h */
    CONTROL_TERMINAL,  /* the master of a new terminal in the sandbox, as a second descriptor */
    CONTROL_DISCARD,   /* has a descriptor, which is to be read to its end */
    CONTROL_PUBLISH,   /* the data is "[HOST_PORT:]PORT", and the reply the host's port */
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
