/*
 * An interactive workload gets a terminal of its own, so that it never holds the user's. The
 * supervisor puts the user's in raw mode and copies bytes between the two; line editing, Ctrl-C and
 * job control all happen in the inner one.
 */
#pragma once

#include <fcntl.h>
#include <termios.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/escapes.h"

struct event_base;

/* Whether standard input and output are both terminals. In a pipeline, another program has the
 * keys. */
bool terminal_is_interactive(void);

#define TERMINAL_MASTER_FLAGS (O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)

void terminal_copy_size(int from, int to);

/* The other end of a new terminal, with the modes and the size of `model`; or -1. */
int terminal_open_slave(int master, int model);

/*
 * In init, inside the view: makes a terminal like the user's, takes it as the controlling one, and
 * puts it in the place of each standard descriptor that was a terminal.
 */
bool terminal_create(int *master, struct error *error);

/* The end that is outside. Zeroed does nothing. */
struct terminal {
    int master;
    struct event *keys, *output, *room, *foreground;
    struct buffer typed; /* not yet taken by the inner terminal */
    struct escapes shown;
    struct buffer notification; /* that waits for its place in the output */
    struct termios saved;
    bool is_raw;
    uint64_t deadline; /* or 0 */
    bool is_abandoned; /* it stalled past the deadline, so output is dropped */
};

/* Takes `master`. `timeout_ms` is that of the workload, or 0. */
bool terminal_start(struct terminal *terminal, struct event_base *base, int master,
                    uint64_t timeout_ms, struct error *error);

/*
 * Puts `sequence` into the output at the first place where it splits nothing, unless a later one
 * replaces it before that. It never waits. False if there is no terminal.
 */
bool terminal_notify(struct terminal *terminal, struct cursor sequence);

void terminal_resize(const struct terminal *terminal);

/* Gives the user's terminal back as it was, and takes it again once we are in the foreground. */
void terminal_release(struct terminal *terminal);
void terminal_acquire(struct terminal *terminal);

/* Copies the last of the output, and releases. */
void terminal_stop(struct terminal *terminal);
