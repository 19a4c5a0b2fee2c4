/* The keys that known_hosts files give for some hosts. The format is in sshd(8). */
#pragma once

#include "base/buffer.h"
#include "gate/ssh/wire.h"

enum known_kind {
    KNOWN_KEY,
    KNOWN_AUTHORITY,
    KNOWN_REVOKED,
};

struct known_key {
    enum known_kind kind;
    size_t host;    /* the caller's number for it */
    char name[256]; /* that a certificate must list */
    struct buffer blob;
    struct ssh_key key; /* in `blob` */
};

/* Zeroed is empty. */
struct known_hosts {
    struct known_key *keys;
    size_t count;
};

/*
 * Adds the lines of `text` that are about `name` at `port`. As ssh does, it passes over those that
 * it cannot read, and falls back on port 22's. False for want of memory.
 */
bool known_hosts_add(struct known_hosts *known, struct cursor text, size_t host, const char *name,
                     uint16_t port);

/* Whether there is a key or an authority for it that is not revoked. */
bool known_hosts_has(const struct known_hosts *known, size_t host);

/* Of a certificate: its key, or its authority. */
bool known_hosts_revokes(const struct known_hosts *known, const struct ssh_key *key);

/* The entry by which `key` is a host's at the time `now`; or NULL. */
const struct known_key *known_hosts_find(const struct known_hosts *known, const struct ssh_key *key,
                                         uint64_t now);

void known_hosts_free(struct known_hosts *known);
