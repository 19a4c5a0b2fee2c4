/*
 * A ceiling is a policy that grants nothing: what passes must pass it too. These functions are
 * pure. policies/load/ceilings.h reads one and holds settings to it; enforce/ceiling.c, traffic.
 */
#pragma once

#include "policies/decide.h"

#define CEILINGS_FOREACH(ceiling, ceilings)                                                        \
    for (const struct ceiling *(ceiling) = (ceilings)->items;                                      \
         (ceiling) && (ceiling) < (ceilings)->items + (ceilings)->count; (ceiling)++)

/* Whether its file has the key, as in "filesystem.read". The gate's copy knows of none. */
static inline bool ceiling_has(const struct ceiling *ceiling, const char *key)
{
    return strings_contain(&ceiling->keys, key);
}

/* The first that has the key, or NULL. */
const struct ceiling *ceilings_find(const struct ceilings *ceilings, const char *key);

/* "SUBJECT is past the ceiling FILE; REMEDY", with the code EPERM. Returns false. */
bool ceiling_refuse(const struct ceiling *ceiling, struct error *error, const char *format, ...)
    PRINTF(3, 4);

/* As policy_decide. What passes a ceiling that has no network.allow passes with no rule. */
struct decision ceiling_decide(const struct ceiling *ceiling, const struct host *host,
                               uint16_t port);

/* As policy_vet, for what ceiling_decide allowed. */
struct decision ceiling_vet(const struct ceiling *ceiling, const struct own_addresses *own,
                            const struct decision *allowed, const struct address *address,
                            uint16_t port);

/* The first that refuses the host and port, or NULL. */
const struct ceiling *ceilings_refuse(const struct ceilings *ceilings, const struct host *host,
                                      uint16_t port);

/*
 * Holds `decision` to their protocol, and has it inspect what they do. Returns one whose protocol
 * cannot go with the decision's, or NULL.
 */
const struct ceiling *ceilings_narrow(const struct ceilings *ceilings, const struct host *host,
                                      uint16_t port, struct decision *decision);

/* `mode`, or the stricter one that they allow. */
enum mode ceilings_mode(const struct ceilings *ceilings, enum mode mode);

/* Whether one of them denies or restricts `name`, so that an address must not stand in for it. */
bool ceilings_guard_name(const struct ceilings *ceilings, const struct host *name, uint16_t port);

/* Whether that could be so of a name that a client gives on `port`. */
bool ceilings_guard_port(const struct ceilings *ceilings, uint16_t port);

/* The first whose network.publish does not list the mapping, or NULL. */
const struct ceiling *ceilings_refuse_port(const struct ceilings *ceilings,
                                           struct port_mapping mapping);

/* Whether its `browser` covers `pattern`, a name or a wildcard with at most one port. */
bool ceiling_lists_page(const struct ceiling *ceiling, const char *pattern);

struct fit {
    const struct ceiling *ceiling; /* one that refuses some of it, or NULL */
    bool is_void;                  /* they leave none of it */
};

/* How an allow rule's hosts and ports fare. It goes by samples, so it is only for advice. */
struct fit ceilings_fit(const struct ceilings *ceilings, const struct rule *rule);
