#include "enforce/uploads.h"

#include "base/hash.h"

static struct upload_account *slot(struct uploads *uploads, uint64_t key, size_t probe)
{
    return &uploads->slots[((key >> 1) + probe) % UPLOAD_SLOTS];
}

/* A free slot does not end the search, since it may have been freed after `key` went past it. */
static struct upload_account *find_or_add(struct uploads *uploads, uint64_t key)
{
    for (size_t probe = 0; probe <= uploads->longest_probe; probe++)
        if (slot(uploads, key, probe)->key == key)
            return slot(uploads, key, probe);
    for (size_t probe = 0; probe < UPLOAD_SLOTS && !uploads_are_full(uploads); probe++) {
        if (slot(uploads, key, probe)->key == 0) {
            uploads->count++;
            uploads->longest_probe = MAX(uploads->longest_probe, probe);
            *slot(uploads, key, probe) = (struct upload_account){.key = key};
            return slot(uploads, key, probe);
        }
    }
    return NULL;
}

struct upload_account *uploads_account(struct uploads *uploads, const struct rule *rule,
                                       uint64_t client, int64_t expires)
{
    struct cursor ports = cursor_make(rule->ports, rule->port_count * sizeof(*rule->ports));
    uint64_t key = hash_bytes(cursor_from_string(rule->text), hash_bytes(ports, client)) | 1;
    struct upload_account *account = find_or_add(uploads, key);

    if (account)
        account->expires = MAX(account->expires, expires);
    return account;
}

void uploads_expire(struct uploads *uploads, int64_t now)
{
    size_t count = 0;

    for (size_t i = 0; i < UPLOAD_SLOTS; i++) {
        if (uploads->slots[i].expires < now)
            uploads->slots[i].key = 0;
        count += uploads->slots[i].key != 0;
    }
    uploads->count = count;
}
