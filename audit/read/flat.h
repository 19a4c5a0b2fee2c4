/*
 * Finds the members of a flat JSON object, which nearly every record is, without building a tree:
 *
 *     object = "{" member *("," member) "}"        no blanks, and no key empty or repeated
 *     member = string ":" (string / number / "true" / "false" / "[" [string *("," string)] "]")
 *     string = printable ASCII in quotes           no escapes
 *     number = 1 to 18 digits                      no leading zero
 *
 * Each of these is valid JSON with one reading. Any other line is not thereby invalid: that is for
 * jansson to say. tests/fuzz/fuzz_record.c holds the two to the same answers.
 */
#pragma once

#include "base/cursor.h"

enum {
    FLAT_MEMBERS_MAX = 32,
    FLAT_SLOTS = 256,
};

enum flat_type {
    FLAT_STRING,
    FLAT_NUMBER,
    FLAT_BOOLEAN,
    FLAT_STRINGS,
};

struct flat_member {
    struct cursor key;
    enum flat_type type;
    union {
        struct cursor text; /* what stands between the quotes or the brackets */
        uint64_t number;    /* a boolean is 0 or 1 */
    };
};

struct flat_object {
    size_t count;
    struct flat_member members[FLAT_MEMBERS_MAX];
    uint8_t slots[FLAT_SLOTS]; /* a hash table of places in `members`, from 1 */
};

/* The members point into `line`. */
bool flat_parse(struct cursor line, struct flat_object *object);

/* NULL if there is none. */
const struct flat_member *flat_find(const struct flat_object *object, struct cursor key);

/* Takes the next element from the `text` of a FLAT_STRINGS; false at its end. */
bool flat_take_element(struct cursor *elements, struct cursor *text);
