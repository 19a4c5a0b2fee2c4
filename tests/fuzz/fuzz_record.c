/* A line that is read as flat, against jansson's reading of it. */
#include "audit/read/record.h"
#include "tests/fuzz/support/fuzz.h"

static void compare_member(const struct record *flat, const struct record *tree, const char *key)
{
    const json_t *ours = record_member(flat, key), *theirs = json_object_get(tree->json, key);

    assert(theirs ? json_equal(ours, theirs) : !ours);
    assert(strcmp(record_text(flat, key), record_text(tree, key)) == 0);
    assert(record_number(flat, key) == record_number(tree, key));
    assert(record_has_number(flat, key) == record_has_number(tree, key));
}

static void compare(struct flat_record *flat, struct cursor line)
{
    json_t *json = json_loadb((const char *)line.data, line.length, JSON_REJECT_DUPLICATES, NULL);
    const struct record ours = {.flat = flat}, theirs = {.json = json};
    const char *key;
    json_t *value;

    assert(json_is_object(json) && json_object_size(json) == flat->object.count);
    json_object_foreach(json, key, value) {
        AUTO_FREE char *near = strdup(key);

        compare_member(&ours, &theirs, key);
        near[strlen(near) - 1] ^= 1;
        compare_member(&ours, &theirs, near);
        near[strlen(near) - 1] = '\0';
        compare_member(&ours, &theirs, near);
    }
    assert(json_equal(record_tree(&ours), json) && !flat->failed);
    json_decref(json);
}

/* One flat_record serves every line, as in the reader, so that anything left over would show. */
void fuzz(struct cursor input)
{
    CLEANUP(flat_record_clear) struct flat_record flat = {0};
    struct flat_object object;
    struct cursor line;

    flat_parse(input, &object); /* with no copy, ASan sees a read past the end */
    while (cursor_take_field(&input, '\n', &line))
        if (flat_record_read(&flat, line))
            compare(&flat, line);
}
