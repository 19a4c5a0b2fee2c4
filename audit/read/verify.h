/*
 * Checks a log's numbers, chain and seals, and gathers what each sandbox in it had in force:
 *
 *     verifier_init(&verifier, key, "");
 *     verifier_add(&verifier, &record, error);      for every line of the log, of every sandbox
 *     verifier_finish(&verifier, error);            then read the members that are marked public
 *
 * The texts quote the log, so whoever shows them must escape them.
 */
#pragma once

#include "audit/read/reader.h"
#include "audit/read/verify_statement.h"
#include "audit/seal.h"

/* From best to worst. Only the first means that the log can be relied on. */
enum verify_outcome {
    VERIFY_WHOLE,
    VERIFY_INCOMPLETE, /* nothing is wrong in it, but a beginning, `end` or last seal is missing */
    VERIFY_UNSEALED,   /* it has no seal at all */
    VERIFY_UNTRUSTED,  /* its seals are not the trusted key's */
    VERIFY_BROKEN,     /* it was changed */
};

enum {
    VERIFY_STATEMENTS_MAX = 100
};

struct verifier {
    /* Public. */
    enum verify_outcome outcome;
    struct error problem; /* the first reason for that outcome, as "FILE:LINE: what is wrong" */
    uint64_t records, seals, files; /* that were checked */
    uint64_t unsealed;              /* records after the last seal */
    uint64_t sandboxes;
    struct statement *statements[VERIFY_STATEMENTS_MAX]; /* of the latest of those, oldest first */
    size_t statement_count;

    const struct public_key *key;
    const char *only;
    struct chain chain;
    struct statement *open; /* the last of `statements`, if the last record was its sandbox's */
    bool is_seal_due;       /* the last record was a late one of a sandbox that counts */
    char file[PATH_MAX];    /* these four are the last record's */
    uint64_t line_number;
    char time[64];
    char sandbox[64];
};

/*
 * `key` is NULL if none is trusted. Unless `only` is "", just the sandbox with that id has to have
 * ended, and gets a statement. Both must outlive the verifier.
 */
void verifier_init(struct verifier *verifier, const struct public_key *key, const char *only);
void verifier_free(struct verifier *verifier);

/* These fail only for want of memory. Once the log is broken, further records are ignored. */
bool verifier_add(struct verifier *verifier, const struct record *record, struct error *error);
bool verifier_finish(struct verifier *verifier, struct error *error);

/* Before verifier_finish, for what reader_fragment gives. */
void verifier_add_fragment(struct verifier *verifier, const struct record *fragment);

/* "verified", "incomplete", "unsealed", "untrusted" or "broken". */
const char *verify_outcome_name(enum verify_outcome outcome);
