/* The policy's `browser`, as one of services.h. */
#pragma once

#include "base/error.h"

struct supervisor;

void *browser_start(struct supervisor *supervisor, int listener, struct error *error);
void browser_stop(void *state);
