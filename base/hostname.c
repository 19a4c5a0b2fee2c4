#include "base/hostname.h"

static bool is_label_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '_';
}

static bool is_number(struct cursor label)
{
    bool hex = cursor_skip_prefix_caseless(&label, "0x");

    return cursor_all(label, hex ? byte_is_hex : byte_is_digit);
}

bool hostname_parse(struct cursor text, struct hostname *name)
{
    struct cursor rest, label;

    cursor_skip_suffix(&text, ".");
    rest = text;
    do {
        label = cursor_take_while(&rest, is_label_byte);
        if (cursor_at_end(&label) || label.length > HOSTNAME_LABEL_MAX)
            return false;
    } while (cursor_skip_prefix(&rest, "."));
    if (!cursor_at_end(&rest) || is_number(label) || text.length > HOSTNAME_MAX)
        return false;

    for (size_t i = 0; i < text.length; i++)
        name->text[i] = (char)byte_to_lower(text.data[i]);
    name->text[text.length] = '\0';
    name->length = (uint8_t)text.length;
    return true;
}

bool hostname_equal(const struct hostname *a, const struct hostname *b)
{
    return a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
}

bool hostname_is_under(const struct hostname *name, const char *domain)
{
    struct cursor text = hostname_view(name);

    return cursor_skip_suffix(&text, domain) && cursor_skip_suffix(&text, ".");
}
