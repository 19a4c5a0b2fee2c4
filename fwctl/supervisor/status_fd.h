/* The JSON lines of --status-fd, for `run` and `exec`. Without one, these do nothing. */
#pragma once

#include "base/error.h"
#include "enforce/denials.h"

/* 0 is none. */
bool status_fd_open(int fd, struct error *error);
bool status_fd_is_open(void);

/* These never block. Denials that the reader is too far behind for are left out. */
bool status_fd_ready(struct cursor members); /* false if it could not be written */
void status_fd_denial(const struct denial_event *event);
void status_fd_retry(void);

/* The command has run. */
void status_fd_exit(int exit_code, bool timed_out, uint64_t denials);

/* Unless it has, the last thing that was said is the `error`. Waits a while for the reader, and
 * returns the exit code, which is not 0 if a line could not be written. */
int status_fd_close(int exit_code);

/* Lets go of it, with no last line. */
void status_fd_abandon(void);
