/* What `fwctl exec` asks to be run. It travels in a file, to the supervisor and on to init. */
#pragma once

#include "base/list.h"

struct exec_request {
    char *cwd;
    struct strings environment; /* "NAME=VALUE", on top of the sandbox's */
    struct strings command;
};

/* These set errno on failure. The first returns the file, or -1. */
int exec_request_pack(const struct exec_request *request);
bool exec_request_unpack(int file, struct exec_request *request);

void exec_request_free(struct exec_request *request);
