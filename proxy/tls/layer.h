/* TLS on a stream, as either end. */
#pragma once

#include <openssl/types.h>

#include "base/error.h"
#include "proxy/io/stream.h"

/* Takes `ssl`, even if it fails. What the stream has read already is taken to be TLS too. */
bool tls_layer_push(struct stream *stream, SSL *ssl, struct error *error);

/* These two are for a stream with TLS on top. IO_MOVED means that the handshake is complete. */
enum io tls_layer_handshake(struct stream *stream, bool is_overdue, struct error *error);
bool tls_layer_chose_h2(const struct stream *stream);
