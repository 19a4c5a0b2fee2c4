/* The addresses that --listen and --metrics name. */
#pragma once

#include "fwctl/supervisor/supervisor.h"

/* "ADDR:PORT", where port 0 is any that is free. `usual_port` is for the error's example. */
bool listening_parse(const char *flag, const char *text, uint16_t usual_port,
                     struct endpoint *endpoint, struct error *error);

/* These two do nothing without --metrics. It listens in this process's own network. */
bool listening_check_metrics(const struct options *options, struct error *error);
bool listening_open_metrics(struct supervisor *supervisor, struct error *error);
