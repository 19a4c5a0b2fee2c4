/* Holds a push to the rules' `git`, and puts a refusal in words. */
#pragma once

#include "enforce/verdict.h"
#include "policies/git.h"

/* What precedes the pack. */
struct push_facts {
    struct cursor refs;    /* a line for each; ":" before a ref deletes it */
    struct cursor options; /* a line for each */
    const char *fault;     /* why they could not be read, or NULL */
};

/* Why the line `ref` of `refs` is refused, or NULL. */
const char *push_ref_refusal(const struct decision *allowed, struct cursor repository,
                             struct cursor ref);

/* Whether `verdict->push` may pass. If not, `verdict` has the denial, and points into `found`. */
bool push_check(struct verdict *verdict, struct cursor repository, struct findings *found);

/* Has the remedy be a rule for `repository` and the lines of `refs` that are refused, if that fits.
 */
void push_advise(struct verdict *verdict, struct cursor repository, struct cursor refs,
                 struct findings *found);
