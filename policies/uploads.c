#include "policies/uploads.h"

#include "base/hash.h"

uint64_t *uploads_account(struct uploads *uploads, const struct rule *rule, uint64_t client)
{
    struct cursor ports = cursor_make(rule->ports, rule->port_count * sizeof(*rule->ports));
    uint64_t key = hash_bytes(cursor_from_string(rule->text), hash_bytes(ports, client)) | 1;

    for (uint64_t tried = 0; tried < UPLOAD_ACCOUNTS_MAX; tried++) {
        struct upload_account *account =
            &uploads->accounts[((key >> 1) + tried) % UPLOAD_ACCOUNTS_MAX];

        if (account->key == 0)
            account->key = key;
        if (account->key == key)
            return &account->spent;
    }
    return NULL;
}
