/* Policies that are compiled in, from policies/presets/NAME.yaml. None of these opens a file. */
#pragma once

#include "base/host.h"
#include "base/list.h"

struct preset_host {
    const char *pattern; /* a name, perhaps after "*." or "**." */
    const char *reason;
    uint16_t port;
    bool takes_uploads; /* under anybody's account, so it is a way out; model-labelled */
};

struct preset {
    const char *name;
    const char *text;
    const char *summary;
    const struct preset_host *hosts;
    size_t host_count;
    bool is_agent;  /* it also passes keys, or names a home */
    bool is_strict; /* it restricts requests or needs a secret, so a host alone never suggests it */
    uint16_t login_port;        /* published, but needed only while logging in; or 0 */
    const char *const *browser; /* its entries of that key, ended by a NULL; or NULL */
};

/* In order of name. */
extern const struct preset presets[];
extern const size_t preset_count;

/* Case does not matter. NULL if there is none. */
const struct preset *preset_find(struct cursor name);

/* The one that somebody who was denied this host most likely wants, or NULL. Port 0 is any. */
const struct preset *preset_for_host(const struct host *host, uint16_t port);

/* The name of the one that `name` may be a misspelling of, or NULL. */
const char *preset_nearest(struct cursor name);

/* The entry by which `preset` allows this host, or NULL. Port 0 is any. */
const struct preset_host *preset_match(const struct preset *preset, const struct host *host,
                                       uint16_t port);

/* The preset that a rule's `source`, or one of a policy's `sources`, stands for; or NULL. */
const struct preset *preset_from_source(const char *source);

/* The preset among a policy's `sources` whose login port is `port`, or NULL. */
const struct preset *preset_for_login_port(const struct strings *sources, uint16_t port);

/* Whether a preset among a policy's `sources` has this entry of `browser`. */
bool preset_has_browser_entry(const struct strings *sources, const char *entry);
