/* A Java key store, and then the certificates to add to it. */
#include <openssl/sha.h>

#include "launcher/certs/roots.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    HEADER_SIZE = 12,
    DATE_SIZE = 8
};

static struct cursor entries_of(struct cursor store, uint32_t *count)
{
    assert(cursor_skip(&store, HEADER_SIZE - sizeof(*count)) && cursor_take_u32(&store, count));
    return cursor_take_up_to(&store, store.length - SHA_DIGEST_LENGTH);
}

static void check_checksum(struct cursor store)
{
    SCRATCH(summed);
    uint8_t sum[SHA_DIGEST_LENGTH];

    for (const char *letter = "changeit"; *letter; letter++)
        buffer_append_u16(&summed, (uint8_t)*letter);
    buffer_append_string(&summed, "Mighty Aphrodite");
    buffer_append_cursor(&summed, cursor_take_up_to(&store, store.length - sizeof(sum)));
    SHA1(buffer_view(&summed).data, buffer_length(&summed), sum);
    assert(same(store, cursor_make(sum, sizeof(sum))));
}

void fuzz(struct cursor input)
{
    SCRATCH(store);
    SCRATCH(der);
    struct cursor original = take_part(&input), kept = {0}, entries, part;
    uint32_t expected = 0, count, number;

    keystore_build(original, input, &store);
    assert(!store.failed && keystore_is_jks(buffer_view(&store)));
    check_checksum(buffer_view(&store));
    if (keystore_is_jks(original))
        kept = entries_of(original, &expected);
    entries = entries_of(buffer_view(&store), &count);
    assert(same(cursor_take_up_to(&entries, kept.length), kept));
    for (; roots_take_der(&input, &der); expected++) {
        assert(cursor_take_u32(&entries, &number) && number == 2);
        assert(cursor_take_u16_prefixed(&entries, &part) && cursor_skip(&entries, DATE_SIZE));
        assert(cursor_take_u16_prefixed(&entries, &part) && cursor_equals(part, "X.509"));
        assert(cursor_take_u32(&entries, &number) && cursor_take(&entries, number, &part));
        assert(same(part, buffer_view(&der)));
    }
    assert(cursor_at_end(&entries) && count == expected);
}
