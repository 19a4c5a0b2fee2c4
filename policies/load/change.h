/*
 * What a reload needs to know of two policies. The gate enforces `mode`, `network`, `secrets`,
 * `roles`, `revoked`, `limits.connections` and `limits.log`, which can change while it runs. The
 * other keys are the launcher's, and apply when a command starts.
 */
#pragma once

#include "policies/load/load.h"

/* If memory runs out, these two answer that there are such keys, or that they differ. */
bool policy_has_launcher_keys(const struct policy *policy);
bool policy_launcher_keys_differ(const struct policy *a, const struct policy *b);

/* Exchanges the gate's keys, and the lists of files that they came from. */
void policy_swap_gate_keys(struct policy *a, struct policy *b);

/*
 * Lists the settings of `text` that `other` lacks, each as "network.allow: example.com". Both are
 * from policy_format.
 */
bool policy_text_subtract(struct cursor text, struct cursor other, struct strings *settings);
