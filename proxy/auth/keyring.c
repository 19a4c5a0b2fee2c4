#include "proxy/auth/keyring.h"

bool keyring_take(struct cursor *items, enum key_kind kind, struct key_item *item)
{
    uint32_t length;
    uint8_t found;

    item->kind = kind;
    while (cursor_take_u8(items, &found) && cursor_take_u16_prefixed(items, &item->name) &&
           cursor_take_u32(items, &length) && cursor_take(items, length, &item->value))
        if (found == kind)
            return true;
    return false;
}

bool keyring_find(struct cursor items, enum key_kind kind, const char *name, struct cursor *value)
{
    struct key_item item;

    while (keyring_take(&items, kind, &item)) {
        if (cursor_equals(item.name, name)) {
            *value = item.value;
            return true;
        }
    }
    return false;
}
