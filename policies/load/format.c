/* Writes a policy as YAML, in the order of the tables of keys. */
#include "base/json.h"
#include "policies/load/keys.h"

/* A JSON string is a YAML string too. The writer adds a comma unless it starts a buffer. */
void format_string(struct buffer *out, struct cursor text)
{
    AUTO_BUFFER struct buffer string = buffer_make(out->limit);

    json_add_text(&string, NULL, text);
    buffer_append_cursor(out, buffer_view(&string));
    out->failed |= string.failed;
}

void format_item(struct buffer *out, const char *text)
{
    buffer_append_string(out, "- ");
    format_string(out, cursor_from_string(text));
    buffer_append_u8(out, '\n');
}

void format_block(struct buffer *out, struct cursor lines)
{
    struct cursor line;

    buffer_append_string(out, ":\n");
    while (cursor_take_field(&lines, '\n', &line)) {
        buffer_append_string(out, "  ");
        buffer_append_cursor(out, line);
        buffer_append_u8(out, '\n');
    }
}

void format_members(const struct key *section, const void *base, struct buffer *out)
{
    for (const struct key *key = section->members; key->name; key++) {
        AUTO_BUFFER struct buffer value = buffer_make(out->limit);

        if (key_is_section(key))
            format_members(key, base, &value);
        else if (key->type->write)
            key->type->write(key, (const char *)base + key->offset, &value);
        out->failed |= value.failed;
        if (buffer_length(&value) == 0)
            continue;
        buffer_append_string(out, key->name);
        if (key->type && key->type->shape == NODE_SCALAR)
            buffer_printf(out, ": %s\n", buffer_string(&value));
        else
            format_block(out, buffer_view(&value));
    }
}

void policy_format(const struct policy *policy, struct buffer *text)
{
    format_members(&policy_root, policy, text);
}
