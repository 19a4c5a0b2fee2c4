/* For tests that start from a policy's text. */
#pragma once

#include "policies/load/load.h"
#include "tests/unit/support/unit.h"

static inline struct policy *parse(const char *text)
{
    struct error error;
    struct policy *policy = policy_parse(cursor_from_string(text), &error);

    if (!policy)
        fail_msg("%s", error.message);
    return policy;
}
