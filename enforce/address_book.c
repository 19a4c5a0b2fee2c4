#include "enforce/address_book.h"

#include "base/hash.h"

static size_t set_of(const struct address *address)
{
    return hash_bytes(address_bytes(address), 0) % ADDRESS_BOOK_SETS;
}

static bool matters_less(const struct address_book_entry *a, const struct address_book_entry *b)
{
    return a->is_needed != b->is_needed ? b->is_needed : a->stamp < b->stamp;
}

static bool is_pairing(const struct address_book_entry *entry, const struct address *address,
                       const struct hostname *name)
{
    return address_equal(&entry->address, address) && hostname_equal(&entry->name, name);
}

void address_book_remember(struct address_book *book, const struct address *address,
                           const struct hostname *name, bool is_needed)
{
    struct address_book_entry *set = book->sets[set_of(address)], *chosen = set;

    /* Slots fill in order, and the search stops at a free one, so unused pages stay untouched. */
    for (struct address_book_entry *entry = set; entry < set + ADDRESS_BOOK_WAYS; entry++) {
        if (entry->stamp == 0 || is_pairing(entry, address, name)) {
            chosen = entry;
            break;
        }
        if (matters_less(entry, chosen))
            chosen = entry;
    }
    if (!is_needed && chosen->is_needed && !is_pairing(chosen, address, name))
        return;
    *chosen = (struct address_book_entry){++book->stamp, is_needed, *address, *name};
}

size_t address_book_names(const struct address_book *book, const struct address *address,
                          struct hostname names[ADDRESS_BOOK_WAYS])
{
    const struct address_book_entry *set = book->sets[set_of(address)], *found[ADDRESS_BOOK_WAYS];
    size_t count = 0, kept = 0;

    for (const struct address_book_entry *entry = set;
         entry < set + ADDRESS_BOOK_WAYS && entry->stamp; entry++) {
        size_t place;

        if (!address_equal(&entry->address, address))
            continue;
        for (place = count++; place > 0 && found[place - 1]->stamp < entry->stamp; place--)
            found[place] = found[place - 1];
        found[place] = entry;
    }
    /* Parsed again, since a gate that was killed may have left an entry half written. */
    for (size_t i = 0; i < count; i++)
        if (hostname_parse(hostname_view(&found[i]->name), &names[kept]))
            kept++;
    return kept;
}
