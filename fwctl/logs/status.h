/* The part of `fwctl status --all` that lists the sandboxes that are not live. */
#pragma once

#include "fwctl/instance.h"

/* Oldest first. With `which`, only those with that id or name. `count` gets how many there were. */
bool logs_status_print(const struct instances *instances, const char *which, bool as_json,
                       size_t *count, struct error *error);
