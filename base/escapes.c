/* ECMA-35 §13 for escape sequences; ECMA-48 §5.4 and §5.6 for control sequences and strings. */
#include "base/escapes.h"

enum {
    BEL = 0x07,
    CAN = 0x18,
    SUB = 0x1a,
    ESC = 0x1b,
};

static unsigned next_state(unsigned state, uint8_t byte)
{
    bool is_final = byte >= (state == ESCAPES_CSI ? '@' : '0') && byte <= '~';

    if (byte == CAN || byte == SUB)
        return ESCAPES_NONE;
    /* Only ST ends these: what tmux passes through in one holds whole sequences, with ESC twice. */
    if (state == ESCAPES_STRING)
        return byte == ESC ? ESCAPES_STRING_ESC : state;
    if (state == ESCAPES_STRING_ESC)
        return byte == '\\' ? ESCAPES_NONE : ESCAPES_STRING;
    if (byte == ESC)
        return ESCAPES_ESC;
    if (state == ESCAPES_OSC)
        return byte == BEL ? ESCAPES_NONE : state;
    if (state != ESCAPES_ESC)
        return is_final ? ESCAPES_NONE : state;
    if (byte == '[')
        return ESCAPES_CSI;
    if (byte == ']')
        return ESCAPES_OSC;
    /* The last is the title of screen and tmux. */
    if (byte && strchr("PX^_k", byte))
        return ESCAPES_STRING;
    return is_final ? ESCAPES_NONE : byte >= ' ' && byte < '0' ? ESCAPES_INTERMEDIATE : state;
}

void escapes_feed(struct escapes *escapes, uint8_t byte)
{
    if ((byte & 0xc0) == 0x80)
        escapes->continuations -= escapes->continuations > 0;
    else
        escapes->continuations = (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    escapes->state = next_state(escapes->state, byte);
}
