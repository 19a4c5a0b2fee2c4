#pragma once

#include "base/error.h"

/* Applies the system call filter to this process and all that it starts. */
bool filter_apply(struct error *error);
