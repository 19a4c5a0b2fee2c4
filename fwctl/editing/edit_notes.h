/* Says where an edit does less than it seems to, by the policy that now applies with every layer.
 */
#pragma once

#include "policies/policy.h"

/* Names a deny rule that beats the allow rule `item`. */
void edit_note_allowed(const struct policy *policy, const char *item);

/* Names what is left of `item`: the same rule from elsewhere, or rules for its host. */
void edit_note_removed(const struct policy *policy, const char *item);
