/*
 * Library code fills in an error and returns false (or NULL, or -1); callers add context on the way
 * up, and only fwctl/ prints it. Every function here returns false, for `return error_set(...)`.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct error {
    int code; /* the errno behind it, or 0 */
    char message[1024];
};

bool error_set(struct error *error, const char *format, ...) PRINTF(2, 3);

/* "MESSAGE: what errno says". */
bool error_errno(struct error *error, const char *format, ...) PRINTF(2, 3);

bool error_no_memory(struct error *error);

/* "CONTEXT: the message so far". */
bool error_wrap(struct error *error, const char *format, ...) PRINTF(2, 3);

/* "The message so far; REMEDY". */
bool error_advise(struct error *error, const char *format, ...) PRINTF(2, 3);
