#include "audit/read/record.h"

#include "base/macros.h"

void flat_record_clear(struct flat_record *flat)
{
    for (size_t i = 0; flat->has_values && i < flat->object.count; i++)
        json_decref(STEAL(flat->values[i]));
    flat->has_values = false;
    json_decref(STEAL(flat->tree));
}

bool flat_record_read(struct flat_record *flat, struct cursor line)
{
    flat_record_clear(flat);
    if (cursor_at_end(&line) || line.length > sizeof(flat->copy))
        return false;
    flat->line = line;
    memcpy(flat->copy, line.data, line.length);
    if (!flat_parse(cursor_make(flat->copy, line.length), &flat->object))
        return false;
    for (size_t i = 0; i < flat->object.count; i++) {
        const struct flat_member *member = &flat->object.members[i];

        if (member->type == FLAT_STRING) /* in place of its closing quote */
            flat->copy[member->text.data + member->text.length - flat->copy] = '\0';
    }
    return true;
}

static json_t *make_string(struct cursor text)
{
    return json_stringn_nocheck((const char *)text.data, text.length);
}

static json_t *make_value(const struct flat_member *member)
{
    struct cursor text;
    json_t *array;

    if (member->type == FLAT_STRING)
        return make_string(member->text);
    if (member->type == FLAT_NUMBER)
        return json_integer((json_int_t)member->number);
    if (member->type == FLAT_BOOLEAN)
        return json_boolean(member->number);
    array = json_array();
    for (struct cursor rest = member->text; array && flat_take_element(&rest, &text);)
        if (json_array_append_new(array, make_string(text)) < 0)
            json_decref(STEAL(array));
    return array;
}

static const struct flat_member *find(const struct record *record, const char *key)
{
    return flat_find(&record->flat->object, cursor_from_string(key));
}

json_t *record_tree(const struct record *record)
{
    struct flat_record *flat = record->flat;

    if (!flat)
        return (json_t *)record->json;
    flat->tree =
        flat->tree ?: json_loadb((const char *)flat->line.data, flat->line.length, 0, NULL);
    flat->failed |= !flat->tree;
    return flat->tree;
}

json_t *record_member(const struct record *record, const char *key)
{
    struct flat_record *flat = record->flat;
    const struct flat_member *member;
    json_t **value;

    if (!flat)
        return json_object_get(record->json, key);
    member = find(record, key);
    if (!member)
        return NULL;
    value = &flat->values[member - flat->object.members];
    *value = *value ?: make_value(member);
    flat->has_values = true;
    flat->failed |= !*value;
    return *value;
}

const char *record_text(const struct record *record, const char *key)
{
    const struct flat_member *member;

    if (!record->flat)
        return json_string_value(json_object_get(record->json, key)) ?: "";
    member = find(record, key);
    return member && member->type == FLAT_STRING ? (const char *)member->text.data : "";
}

/* -1 if it is absent or of another type. */
static json_int_t find_integer(const struct record *record, const char *key)
{
    const struct flat_member *member;

    if (!record->flat) {
        const json_t *value = json_object_get(record->json, key);

        return json_is_integer(value) ? json_integer_value(value) : -1;
    }
    member = find(record, key);
    return member && member->type == FLAT_NUMBER ? (json_int_t)member->number : -1;
}

uint64_t record_number(const struct record *record, const char *key)
{
    json_int_t number = find_integer(record, key);

    return number > 0 ? (uint64_t)number : 0;
}

bool record_has_number(const struct record *record, const char *key)
{
    return find_integer(record, key) >= 0;
}

uint64_t record_count(const struct record *record)
{
    return record_number(record, "count") ?: 1;
}

bool record_repeats_denial(const struct record *record, uint64_t *conn)
{
    uint64_t own = record_number(record, "conn"), earlier = *conn;

    *conn = record_is(record, "connect") ? own : 0;
    return (own && own == earlier && record_is(record, "request")) ||
           json_is_true(record_member(record, "same_lookup"));
}

bool record_is_service(const struct record *record)
{
    return record_is(record, "ssh") || record_is(record, "browser");
}

bool record_is_late(const struct record *record)
{
    return record_is(record, "apply") || record_is(record, "undo") || record_is(record, "discard");
}
