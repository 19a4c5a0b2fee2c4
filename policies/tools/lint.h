/* What is valid in a policy, but probably gives away more, or less, than its author meant. */
#pragma once

#include "policies/policy.h"

/* A kind of host that lets data out to anybody. The lists are model-labelled, and incomplete. */
struct lint_risk {
    const char *name; /* "paste" */
    const char *what; /* "a paste or file-drop site" */
    const char *why;  /* "anybody can read what is sent there" */
};

/* NULL if nothing is known against this host. */
const struct lint_risk *lint_host(const struct host *host);

/* The same for all that an allow rule matches, so "*.github.io" has a risk of its own. Hosts under
 * a wildcard that `policy`, if given, denies do not count. */
const struct lint_risk *lint_rule(const struct policy *policy, const struct rule *rule);

/* The restricted wildcard that would bind `name` on `port` but for a narrower plain rule; or NULL.
 */
const struct rule *lint_overridden(const struct policy *policy, const struct hostname *name,
                                   uint16_t port);

/* The end of `name` that one owner registers: "example.co.uk". */
const char *lint_domain(const char *name);

struct lint_warning {
    const char *source; /* as in struct rule */
    unsigned line;      /* 0 if there is none */
    const char *name;   /* of the check, or of the risk */
    const char *text;   /* "what is wrong; how to mend it"; may hold a path's control characters */
};

struct lint {
    const struct policy *policy;
    const char *home;      /* the caller's, or NULL */
    const char *workspace; /* where relative paths start, or NULL */

    /* Replaces "~" and "$NAME" as the launcher would. Without it, paths are taken as written. */
    bool (*expand)(const char *written, const char *home, const char *project, struct buffer *path);

    void (*report)(const struct lint_warning *warning);
    size_t count;     /* of warnings so far */
    const char *role; /* for the linter's own use: whose rules it has come to */
};

/*
 * A policy keeps no line for a path, so this reads its files again if it warns of one. False if
 * memory runs out.
 */
bool lint_policy(struct lint *lint);
