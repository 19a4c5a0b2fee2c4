/* Which policy applies: the machine's file, then the user's or those given, then the flags. */
#pragma once

#include "fwctl/options.h"

struct policy *layers_load(const struct options *options, struct error *error);
