/* The addresses that --listen and --metrics name. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* "ADDR:PORT", where port 0 is any that is free. `usual_port` is for the error's example. */
bool listening_parse(const char *flag, const char *text, uint16_t usual_port,
                     struct endpoint *endpoint, struct error *error);
bool listening_parse_metrics(const char *text, struct endpoint *endpoint, struct error *error);

/* It listens in this process's own network, and does nothing without --metrics. */
bool listening_open_metrics(struct supervisor *supervisor, struct error *error);
