/* Builds ClientHellos by hand, including those that no TLS library would send. */
#pragma once

#include "tests/unit/support/bytes.h"

enum {
    CLIENT_HELLO_RECORD_MAX = 16384,
    CLIENT_HELLO_PADDING = 21,
    CLIENT_HELLO_ECH = 0xfe0d,
};

void client_hello_extension(struct buffer *extensions, uint16_t type, struct cursor content);
void client_hello_name(struct buffer *extensions, struct cursor name);

/* A handshake message whose body is the version, the random and then `rest`. */
void client_hello_from_fields(struct buffer *message, struct cursor rest);

/* A handshake message with ordinary fields before these extensions. */
void client_hello_message(struct buffer *message, struct cursor extensions);

/* Puts `message` into handshake records that hold at most `size` bytes each. */
void client_hello_records(struct buffer *wire, struct cursor message, size_t size);
