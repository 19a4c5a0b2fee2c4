/*
 * A command of `fwctl exec` never holds its caller's descriptors, since what it leaves running, or
 * any other process of the sandbox, could keep them. It gets a pipe for each, or a terminal of the
 * sandbox's for a terminal, and a thread copies each stream.
 */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct relay {
    int outer; /* the caller's descriptor */
    int inner; /* our end of the command's, or -1 */
    int done;  /* it hangs up once the command has exited */
    int error; /* the errno for which bytes were lost, or 0 */
    bool is_running;
    pthread_t thread;
};

/* It must last as long as the process. */
struct streams {
    struct relay input, outputs[2];
    int command[3]; /* the command's ends */
    int done[2];
};

/* Whether any of the caller's is a terminal. */
bool streams_need_terminal(void);

/* `master` is that of a new terminal, if one is needed. An interactive one is the caller's to copy.
 */
bool streams_open(struct streams *streams, int master, struct error *error);

/*
 * For a guest's relay, which reads ahead and cannot tell whose turn it is at the caller's terminal:
 * puts another in the place of standard input, which will get only the lines that are meant for us.
 */
bool streams_replace_input(struct streams *streams, struct error *error);

/* Once the command has its ends. */
bool streams_start(struct streams *streams, struct error *error);

/* Gives a terminal that is not interactive the size of the caller's. */
void streams_resize(const struct streams *streams);

/*
 * Once it has exited: copies the last of its output. In a hurry, a relay whose reader has stalled
 * is left running. Of the others, an `inner` that stays open still has a writer.
 */
void streams_finish(struct streams *streams, bool is_hurried);

/* input.c: a thread, whose context is a struct relay. */
void *input_copy(void *context);
