/* Finds the server name in a TLS ClientHello, however it is cut into segments and records. */
#pragma once

#include "base/hostname.h"

enum {
    TLS_RECORD_HANDSHAKE = 22,
    HELLO_MAX = 64 * 1024,
    HELLO_WIRE_MAX = 2 * HELLO_MAX, /* with the headers of its records */
};

enum hello_result {
    HELLO_NAMED,
    HELLO_NAMELESS,
    HELLO_MORE,
    HELLO_INVALID,
};

/* How far earlier calls got, so that a slow hello is scanned only once. Start zeroed. */
struct hello_reader {
    uint32_t wire_length;    /* of the whole records so far */
    uint32_t message_length; /* of their contents */
    uint8_t header[4];       /* the message's type and length */
};

/* `input` is all that the client has sent. */
enum hello_result hello_read(struct hello_reader *reader, struct cursor input,
                             struct hostname *name);
