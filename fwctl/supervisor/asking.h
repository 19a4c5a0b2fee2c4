/* The supervisor's part in ask mode: it carries questions out of the gate, and answers in. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* One "HOST:PORT" a line, oldest first. */
void asking_list(const struct supervisor *supervisor, struct buffer *text);

/* `data` is a struct approval. `outcome` gets one line for the user. */
enum control_reply asking_answer(struct supervisor *supervisor, struct cursor data, uid_t by,
                                 struct buffer *outcome);
