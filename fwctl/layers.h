/* Which policy applies: the machine's file, then the user's or those given, then the flags. */
#pragma once

#include "fwctl/options.h"

#define LAYERS_SYSTEM_POLICY "/etc/fwctl/fwctl.yaml"

struct policy *layers_load(const struct options *options, struct error *error);
