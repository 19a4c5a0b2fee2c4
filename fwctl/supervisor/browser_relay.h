/*
 * A confined process that talks to the sandbox's xdg-open, one client at a time, so that neither a
 * client that stalls nor a descriptor that it sends can hold up the supervisor. It passes on each
 * request's text, and passes back the one reply: xdg-open's exit status as its type, and a line.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Returns its pid and sets `channel`, which does not block; or -1. */
pid_t browser_relay_start(int listener, int *channel, struct error *error);

void browser_relay_stop(pid_t pid);
