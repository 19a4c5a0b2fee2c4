/* Git's index file. */
#include "launcher/git/index.h"
#include "tests/fuzz/support/fuzz.h"

/* The sweep judges an index by its entries, so none may go unread once it has opened. */
static void check(struct cursor file, size_t hash_size)
{
    struct index_reader reader;
    size_t previous = 0;
    uint32_t left;

    if (!index_open(&reader, file, hash_size))
        return;
    for (left = reader.entries_left; index_next(&reader); left--) {
        assert(reader.offset > previous && reader.offset + sizeof(reader.fields) <= file.length);
        assert(memchr(reader.path, '\0', sizeof(reader.path)));
        previous = reader.offset;
    }
    assert(left == 0);
}

void fuzz(struct cursor input)
{
    check(input, 20);
    check(input, 32);
}
