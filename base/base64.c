#include "base/base64.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const char alphabets[][65] = {[BASE64_STANDARD] = LETTERS "+/", [BASE64_URL] = LETTERS "-_"};

void base64_encode(struct cursor bytes, enum base64_form form, struct buffer *text)
{
    unsigned bits = 0, count = 0;
    uint8_t byte;

    while (cursor_take_u8(&bytes, &byte)) {
        bits = (bits << 8 | byte) & 0xffff;
        for (count += 8; count >= 6; count -= 6)
            buffer_append_u8(text, (uint8_t)alphabets[form][bits >> (count - 6) & 63]);
    }
    if (count == 0)
        return;
    buffer_append_u8(text, (uint8_t)alphabets[form][bits << (6 - count) & 63]);
    if (form == BASE64_STANDARD)
        buffer_append_string(text, count == 2 ? "==" : "=");
}

bool base64_decode(struct cursor text, enum base64_form form, struct buffer *bytes)
{
    unsigned bits = 0, count = 0;
    uint8_t letter;

    if (form == BASE64_STANDARD) {
        if (text.length % 4 != 0)
            return false;
        if (!cursor_skip_suffix(&text, "=="))
            cursor_skip_suffix(&text, "=");
    }
    while (cursor_take_u8(&text, &letter)) {
        const char *found = memchr(alphabets[form], letter, 64);

        if (!found)
            return false;
        bits = bits << 6 | (unsigned)(found - alphabets[form]);
        count += 6;
        if (count >= 8) {
            count -= 8;
            buffer_append_u8(bytes, (uint8_t)(bits >> count));
            bits &= (1U << count) - 1;
        }
    }
    return count < 6 && bits == 0 && !bytes->failed;
}
