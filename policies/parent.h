/* A parent proxy, as its URL and a NO_PROXY list describe it. */
#pragma once

#include "policies/policy.h"

struct parent {
    struct host host;
    uint16_t port; /* 0 if there is no parent */
    bool is_tls;
    struct cursor userinfo; /* "USER:PASSWORD" within the URL, still percent-encoded; or empty */
};

/*
 * Reads "http://[USER[:PASSWORD]@]HOST[:PORT][/]", the same with https, or with no scheme as curl
 * does. No error quotes the user or the password.
 */
bool parent_parse(struct cursor url, struct parent *parent, struct error *error);

bool parent_has_scheme(struct cursor url);

/* Appends "USER:PASSWORD", decoded, as Basic has it; nothing if the URL had no user. */
void parent_append_credentials(const struct parent *parent, struct buffer *pair);

/*
 * Whether a NO_PROXY list covers `host`. Entries are split by commas or blanks: "*"; a name, which
 * with or without a leading "." or "*." covers itself and all beneath it; an address or a range.
 * One with a port covers only that port; `port` 0 asks about every port. Others are ignored.
 */
bool parent_is_bypassed(struct cursor list, const struct host *host, uint16_t port);
