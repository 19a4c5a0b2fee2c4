#include "enforce/lookups.h"

#include "base/hash.h"
#include "dns/wire.h"

enum {
    TYPE_HTTPS = 65 /* RFC 9460 */
};

bool lookups_join(struct lookups *lookups, const struct hostname *name, uint16_t type,
                  enum reason reason, uint64_t now)
{
    static const uint16_t types[LOOKUP_TYPES] = {DNS_TYPE_A, DNS_TYPE_AAAA, TYPE_HTTPS};
    uint64_t hash = hash_bytes(hostname_view(name), reason), begun = 0;
    struct recent_lookup *slot = &lookups->slots[hash % LOOKUP_SLOTS];

    if (slot->name != hash || now - slot->asked_at >= LOOKUP_WINDOW_MS)
        *slot = (struct recent_lookup){.name = hash};
    slot->asked_at = now;
    for (size_t i = 0; i < LOOKUP_TYPES; i++)
        begun = MAX(begun, slot->queries[i]);
    for (size_t i = 0; i < LOOKUP_TYPES; i++)
        if (types[i] == type)
            return slot->queries[i]++ < begun;
    return false;
}
