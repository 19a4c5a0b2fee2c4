#include "enforce/expansions.h"

#include "base/hash.h"

static uint64_t hash_name(const struct hostname *name)
{
    return hash_bytes(hostname_view(name), 0);
}

void expansions_note(struct expansions *expansions, const struct hostname *name)
{
    uint64_t hash = hash_name(name);

    expansions->asked[expansions->next_asked++ % EXPANSIONS_MAX] = hash;
    for (size_t i = 0; i < EXPANSIONS_MAX; i++)
        if (expansions->held[i].stem == hash)
            expansions->held[i].name.length = 0;
}

void expansions_hold(struct expansions *expansions, const struct hostname *name,
                     const struct hostname *stem, uint64_t now)
{
    struct expansion *spare = NULL;
    uint64_t hash = hash_name(stem);
    bool was_asked = false;

    for (size_t i = 0; i < EXPANSIONS_MAX; i++) {
        struct expansion *held = &expansions->held[i];

        /* A resolver expands only what it was given, so a stem that is held need wait no longer. */
        if (hostname_equal(&held->name, stem))
            held->held_at = 0;
        was_asked |= expansions->asked[i] == hash || hostname_equal(&held->name, name);
        spare = held->name.length == 0 ? held : spare;
    }
    if (!was_asked && spare)
        *spare = (struct expansion){*name, hash, now};
}

bool expansions_take_meant(struct expansions *expansions, uint64_t now, struct hostname *name)
{
    for (struct expansion *held = expansions->held; held < expansions->held + EXPANSIONS_MAX;
         held++) {
        if (held->name.length > 0 && now - held->held_at >= EXPANSION_HOLD_MS) {
            *name = held->name;
            held->name.length = 0;
            return true;
        }
    }
    return false;
}
