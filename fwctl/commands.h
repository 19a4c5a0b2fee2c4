/* Each command is one file. It returns the status to exit with. */
#pragma once

#include "fwctl/options.h"

enum {
    EXIT_USAGE = 2,
    EXIT_DENIED = 123,
    EXIT_TIMED_OUT = 124,
    EXIT_RUN_FAILED = 125, /* `run` keeps the low numbers for the workload */
};

int command_doctor(const struct options *options);
int command_down(const struct options *options);
int command_reload(const struct options *options);
int command_run(const struct options *options);
int command_status(const struct options *options);
int command_up(const struct options *options);
