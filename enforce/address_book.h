/*
 * The address book: which names the resolver has answered with an address. It names connections
 * whose protocol carries no name. Entries do not expire, since clients keep answers for as long as
 * they like; the oldest make way for new ones.
 *
 * It holds no pointers, so it outlives a policy and a process. Zeroed is empty.
 */
#pragma once

#include "base/address.h"
#include "base/hostname.h"

enum {
    ADDRESS_BOOK_SETS = 512,
    ADDRESS_BOOK_WAYS = 16
};

struct address_book_entry {
    uint64_t stamp; /* higher is later; 0 is a free slot */
    bool is_needed;
    struct address address;
    struct hostname name;
};

struct address_book {
    uint64_t stamp;
    struct address_book_entry sets[ADDRESS_BOOK_SETS][ADDRESS_BOOK_WAYS];
};

/* A name `is_needed` if a verdict depends on it. Names that only explain denials are evicted first.
 */
void address_book_remember(struct address_book *book, const struct address *address,
                           const struct hostname *name, bool is_needed);

/* The names of `address`, latest first; returns how many. */
size_t address_book_names(const struct address_book *book, const struct address *address,
                          struct hostname names[ADDRESS_BOOK_WAYS]);
