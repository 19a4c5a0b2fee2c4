/* The hash chain: each record holds its number and the SHA-256 of the line before it. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

enum {
    AUDIT_VERSION = 1,
    AUDIT_RECORD_MAX = 16 << 20
};

/* What the next record must carry. */
struct chain {
    uint64_t seq;
    struct digest prev;
};

struct chain chain_first(void);

/* Moves past `line`, which has no newline. */
void chain_advance(struct chain *chain, struct cursor line);

/* A power cut can leave NUL bytes at a file's end, in place of what had not reached the disk. */
struct cursor chain_trim_nuls(struct cursor bytes);

/*
 * Finds where the chain stands in the regular file `fd`, which is open for reading and writing. A
 * last record that a crash or a full disk cut short is removed: nothing that it covered was let
 * through. So are NUL bytes at the end. A record that lacks only its newline, which a copy may have
 * lost, gets it back. Any other file that does not end in a record is an error, and is left as it
 * is. For an empty file, `chain` is not changed.
 */
bool chain_recover(int fd, struct chain *chain, struct error *error);
