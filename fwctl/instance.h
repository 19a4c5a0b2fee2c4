/* This user's live sandboxes, as a command finds and addresses them. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "fwctl/supervisor/control.h"

struct live {
    char id[32];
    int silence;   /* the errno for which it did not answer CONTROL_IDENTIFY; 0 if it did */
    json_t *facts; /* that answer, or else its file of facts; NULL if it has none */
    int network;   /* its namespace, if it is a fence of `up` that answered; or -1 */
};

/* Zeroed is empty. */
struct lives {
    struct live *items;
    size_t count;
    int folder;
};

/* With `which`, only those with that id, name or log. It removes the files that dead ones left.
 */
bool lives_list(struct lives *lives, const char *which, struct error *error);
void lives_free(struct lives *lives);

/* The one that `lives` holds, or an error that says there is none or lists them all. */
const struct live *lives_only(const struct lives *lives, const char *which, struct error *error);

/* The fence on `interface` of the namespace `network`; on the whole of it, for "". Or NULL. */
const struct live *lives_fencing(const struct lives *lives, int network, const char *interface);

/* A string among its facts, or "". */
const char *live_fact(const struct live *live, const char *key);

bool live_is_server(const struct live *live);
bool live_is_fence(const struct live *live);
bool live_has_ended(const struct lives *lives, const struct live *live);

/* Makes a request. `text` gets the reply, or why there was none. */
enum control_reply live_ask(const struct lives *lives, const struct live *live,
                            enum control_request request, struct buffer *text);
enum control_reply live_tell(const struct lives *lives, const struct live *live,
                             enum control_request request, struct cursor data, struct buffer *text);

/* Reloads each live sandbox that uses the policy file `path`, or now would, and says how that went.
 * False unless each is known to have taken it. `edit` may be NULL.
 */
bool lives_reload_users_of(const char *path, const struct control_edit *edit);
