/* One call of enforcer_decide, as its checks share it. Nothing outside enforce/ includes this. */
#pragma once

#include "enforce/enforcer.h"

/* Each check returns true to go on, or leaves its verdict here. */
struct inquiry {
    struct enforcer *enforcer;
    const struct policy *policy;   /* with the client's role; or else the ceiling's */
    const struct ceiling *ceiling; /* while a check is made under one */
    const struct attempt *attempt;
    struct findings *found;
    struct request_facts request;  /* once it is read */
    const struct address *address; /* that is being vetted */
    struct verdict verdict;
};

static inline bool deny(struct inquiry *inquiry, enum reason reason, const char *why,
                        const char *remedy)
{
    inquiry->verdict.decision.reason = reason;
    inquiry->verdict.why = why;
    inquiry->verdict.remedy = remedy;
    return false;
}

static inline bool stop_to(struct inquiry *inquiry, enum action action)
{
    inquiry->verdict.action = action;
    return false;
}

/* request.c; both are about inquiry.request */
bool request_check_rules(struct inquiry *inquiry);
bool request_check_secret(struct inquiry *inquiry);

/* ceiling.c */

/*
 * Whether each ceiling admits the host and port, and passes `check`, if given, as its policy. A
 * denial gets the reason "ceiling", which no mode lifts.
 */
bool ceilings_pass(struct inquiry *inquiry, bool (*check)(struct inquiry *));

/* Gives the decision the ceilings' protocol and inspection. */
bool ceilings_narrow_verdict(struct inquiry *inquiry);

/* The decision, with all that the ceilings need to be read of a request. */
struct decision ceilings_add_needs(const struct inquiry *inquiry);
