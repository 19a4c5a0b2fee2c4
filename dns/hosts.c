#include "dns/hosts.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/macros.h"

/* Blocklists map a great many names to one address. Only so many of them can name a connection. */
enum {
    SAME_KEY_MAX = 64
};

struct pairing {
    struct table_entry by_name;
    struct table_entry by_address;
    size_t order;
    struct address address;
    char name[];
};

static uint64_t hash_name(const struct hostname *name)
{
    return hash_bytes(hostname_view(name), 0);
}

static uint64_t hash_address(const struct address *address)
{
    return hash_bytes(address_bytes(address), 0);
}

static bool has_room(const struct table *table, uint64_t hash)
{
    size_t count = 0;

    for (struct table_entry *entry = table_first(table, hash); entry; entry = table_next(entry))
        count++;
    return count < SAME_KEY_MAX;
}

static bool add(struct hosts *hosts, const struct address *address, const struct hostname *name)
{
    struct pairing *pairing;

    if (!has_room(&hosts->by_name, hash_name(name)))
        return true;
    pairing = malloc(sizeof(*pairing) + name->length + 1);
    if (!pairing)
        return false;
    pairing->order = hosts->by_name.count;
    pairing->address = *address;
    memcpy(pairing->name, name->text, name->length + 1U);
    if (!table_insert(&hosts->by_name, &pairing->by_name, hash_name(name))) {
        free(pairing);
        return false;
    }
    return !has_room(&hosts->by_address, hash_address(address)) ||
           table_insert(&hosts->by_address, &pairing->by_address, hash_address(address));
}

bool hosts_load(struct hosts *hosts, struct cursor text)
{
    struct cursor line, content, word;
    struct address address;
    struct hostname name;

    hosts_free(hosts);
    while (cursor_take_field(&text, '\n', &line)) {
        if (!cursor_take_field(&line, '#', &content) || !cursor_take_word(&content, &word) ||
            !address_parse(word, &address))
            continue;
        while (cursor_take_word(&content, &word))
            if (hostname_parse(word, &name) && !add(hosts, &address, &name))
                return false;
    }
    return true;
}

static void release(struct table_entry *entry)
{
    free(CONTAINER_OF(entry, struct pairing, by_name));
}

void hosts_free(struct hosts *hosts)
{
    table_free(&hosts->by_address, NULL);
    table_free(&hosts->by_name, release);
}

/* Collects the pairings under one hash, which is keyed and 64 bits wide, in the file's order. */
static size_t collect(const struct table *table, uint64_t hash, size_t entry_offset,
                      const struct pairing *found[SAME_KEY_MAX])
{
    size_t count = 0;

    for (struct table_entry *entry = table_first(table, hash); entry; entry = table_next(entry)) {
        const struct pairing *pairing = (const void *)((const char *)entry - entry_offset);
        size_t place = count++;

        for (; place > 0 && found[place - 1]->order > pairing->order; place--)
            found[place] = found[place - 1];
        found[place] = pairing;
    }
    return count;
}

size_t hosts_addresses(const struct hosts *hosts, const struct hostname *name,
                       struct address *addresses, size_t capacity)
{
    const struct pairing *found[SAME_KEY_MAX];
    size_t count =
        collect(&hosts->by_name, hash_name(name), offsetof(struct pairing, by_name), found);
    size_t kept = 0;

    for (size_t i = 0; i < count && kept < capacity; i++)
        if (strcmp(found[i]->name, name->text) == 0)
            addresses[kept++] = found[i]->address;
    return kept;
}

size_t hosts_names(const struct hosts *hosts, const struct address *address, struct hostname *names,
                   size_t capacity)
{
    const struct pairing *found[SAME_KEY_MAX];
    size_t count = collect(&hosts->by_address, hash_address(address),
                           offsetof(struct pairing, by_address), found);
    size_t kept = 0;

    for (size_t i = 0; i < count && kept < capacity; i++)
        if (address_equal(&found[i]->address, address) &&
            hostname_parse(cursor_from_string(found[i]->name), &names[kept]))
            kept++;
    return kept;
}
