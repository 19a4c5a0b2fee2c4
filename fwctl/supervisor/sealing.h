/* The supervisor signs the log. The gate, which writes it, never has the key. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* Finds or makes the user's key. */
bool sealing_open(struct supervisor *supervisor, struct error *error);

/* Seals what the gate has written since the last seal, if that was long enough ago. */
bool sealing_catch_up(struct supervisor *supervisor, struct error *error);
