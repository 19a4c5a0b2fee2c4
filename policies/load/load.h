/* Reads a policy from YAML files and flags, and writes it as YAML. */
#pragma once

#include "policies/policy.h"

/* The most that policy_format can write. */
enum {
    POLICY_TEXT_MAX = 128 << 20
};

/* A command-line flag that adds to a policy: {"allow", "example.com"}. */
struct policy_flag {
    const char *name;
    const char *value;
};

/*
 * Loads `files` in order, each merged over the ones before as a file is over those that it uses,
 * and then `flags`. With neither, the policy allows nothing. An error in a file reads
 * "FILE:LINE:COLUMN: what is wrong; how to mend it".
 */
struct policy *policy_load(const struct strings *files, const struct policy_flag *flags,
                           size_t flag_count, struct error *error);

/* For ceilings_add. `keys` gets the dotted name of each key that the file has. */
struct policy *policy_load_ceiling(const char *path, struct strings *keys, struct error *error);

/*
 * An error holds one fault. If an allow or deny file has several bad lines, every load from now on
 * passes all but the last to `report`, and warnings too.
 */
void policy_report_bad_lines(void (*report)(const char *format, ...));

/*
 * The effective policy as one self-contained YAML document, in canonical form: however a policy was
 * spelt or spread over files, the same settings give the same text.
 */
void policy_format(const struct policy *policy, struct buffer *text);

/* Loads one document and opens no file, so that tests and fuzzers can give it any text. */
struct policy *policy_parse(struct cursor text, struct error *error);
