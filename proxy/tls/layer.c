/*
 * OpenSSL writes to a buffer of ours, so it never blocks in mid-record, and all the records of one
 * write leave in one system call. No more is taken until that buffer is empty.
 */
#include "proxy/tls/layer.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

enum {
    WRITE_MAX = 64 * 1024,
    RECORDS_MAX = 4 * WRITE_MAX,
};

struct tls_layer {
    struct layer layer;
    SSL *ssl;
    struct buffer early; /* read before TLS began */
    struct buffer records;
    int error; /* the first errno, or 0 */
    bool has_ended;
};

static struct tls_layer *tls_of(const struct layer *layer)
{
    return CONTAINER_OF(layer, struct tls_layer, layer);
}

static int bio_read(BIO *bio, char *block, int size)
{
    struct tls_layer *tls = BIO_get_data(bio);
    ssize_t count =
        buffer_length(&tls->early) > 0
            ? layer_give(&tls->early, (uint8_t *)block, (size_t)size)
            : layer_read(tls->layer.stream, tls->layer.lower, (uint8_t *)block, (size_t)size);

    BIO_clear_retry_flags(bio);
    if (count == 0)
        tls->has_ended = true;
    else if (count < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    else if (count < 0)
        tls->error = errno;
    return (int)count;
}

static int bio_write(BIO *bio, const char *bytes, int length)
{
    struct tls_layer *tls = BIO_get_data(bio);

    buffer_append(&tls->records, bytes, (size_t)length);
    return tls->records.failed ? -1 : length;
}

static long bio_control(UNUSED BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *bio_new(struct tls_layer *tls)
{
    static BIO_METHOD *method;
    BIO *bio;

    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "layer"))) {
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    bio = method ? BIO_new(method) : NULL;
    if (bio) {
        BIO_set_data(bio, tls);
        BIO_set_init(bio, 1);
    }
    return bio;
}

static int tls_flush(struct layer *layer)
{
    return layer_drain(layer, &tls_of(layer)->records);
}

/* Many peers close with no close_notify, so it is left to HTTP's framing to show a cut. */
static void note_outcome(struct tls_layer *tls)
{
    if (SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN &&
        SSL_get_error(tls->ssl, 0) == SSL_ERROR_ZERO_RETURN)
        tls->has_ended = true;
    else if (!tls->has_ended && !tls->error && !SSL_want_read(tls->ssl))
        tls->error = EPROTO;
    if (tls->has_ended || tls->error)
        ERR_clear_error();
}

/* Asking OpenSSL costs more than knowing that there is nothing for it to read. */
static bool may_read(const struct tls_layer *tls)
{
    return !tls->has_ended && !tls->error &&
           (tls->layer.lower || tls->layer.stream->is_readable || SSL_has_pending(tls->ssl) ||
            buffer_length(&tls->early) > 0);
}

static ssize_t tls_read(struct layer *layer, uint8_t *block, size_t size)
{
    struct tls_layer *tls = tls_of(layer);
    size_t total = 0, count;

    while (total < size && may_read(tls)) {
        if (!SSL_read_ex(tls->ssl, block + total, size - total, &count)) {
            note_outcome(tls);
            break;
        }
        total += count;
    }
    if (total > 0 || tls->has_ended)
        return (ssize_t)total;
    return layer_fail(tls->error ?: EAGAIN);
}

static ssize_t tls_write(struct layer *layer, struct cursor bytes)
{
    int error = tls_flush(layer);
    size_t count;

    if (error)
        return layer_fail(error);
    if (!SSL_write_ex(tls_of(layer)->ssl, bytes.data, MIN(bytes.length, WRITE_MAX), &count)) {
        ERR_clear_error();
        return layer_fail(EPIPE);
    }
    error = tls_flush(layer);
    return error && error != EAGAIN ? layer_fail(error) : (ssize_t)count;
}

static int tls_shut(struct layer *layer)
{
    SSL *ssl = tls_of(layer)->ssl;

    if (!(SSL_get_shutdown(ssl) & SSL_SENT_SHUTDOWN) && SSL_shutdown(ssl) < 0)
        ERR_clear_error();
    return tls_flush(layer) ?: layer_shut(layer->stream, layer->lower);
}

static size_t tls_backlog(const struct layer *layer)
{
    return buffer_length(&tls_of(layer)->records);
}

static void tls_free(struct layer *layer)
{
    struct tls_layer *tls = tls_of(layer);

    SSL_free(tls->ssl);
    buffer_free(&tls->early);
    buffer_free(&tls->records);
    free(tls);
}

bool tls_layer_push(struct stream *stream, SSL *ssl, struct error *error)
{
    static const struct layer_type type = {tls_read, tls_write,   tls_flush,
                                           tls_shut, tls_backlog, tls_free};
    struct tls_layer *tls = calloc(1, sizeof(*tls));
    BIO *bio = tls ? bio_new(tls) : NULL;

    if (!bio) {
        SSL_free(ssl);
        free(tls);
        return error_no_memory(error);
    }
    SSL_set_bio(ssl, bio, bio);
    tls->ssl = ssl;
    tls->records = buffer_make(RECORDS_MAX);
    tls->early = stream->in;
    stream->in = buffer_make(stream->in.limit);
    layer_push(stream, &tls->layer, &type);
    return true;
}

static const char *describe_failure(const struct tls_layer *tls)
{
    long verified = SSL_get_verify_result(tls->ssl);

    if (verified != X509_V_OK)
        return X509_verify_cert_error_string(verified);
    if (tls->error)
        return strerror(tls->error);
    if (tls->has_ended)
        return "the connection was closed";
    if (SSL_want_read(tls->ssl))
        return "it was never finished";
    return ERR_reason_error_string(ERR_peek_last_error()) ?: "protocol error";
}

enum io tls_layer_handshake(struct stream *stream, bool is_overdue, struct error *error)
{
    struct tls_layer *tls = tls_of(stream->layer);
    int result;

    ERR_clear_error();
    result = SSL_do_handshake(tls->ssl);
    tls_flush(&tls->layer);
    if (result == 1)
        return IO_MOVED;
    if (SSL_get_error(tls->ssl, result) == SSL_ERROR_WANT_READ && !is_overdue)
        return IO_BLOCKED;
    error_set(error, "%s: %s",
              SSL_get_verify_result(tls->ssl) == X509_V_OK ? "the TLS handshake failed"
                                                           : "its certificate cannot be trusted",
              describe_failure(tls));
    ERR_clear_error();
    return IO_FAILED;
}

bool tls_layer_chose_h2(const struct stream *stream)
{
    const unsigned char *name;
    unsigned length;

    SSL_get0_alpn_selected(tls_of(stream->layer)->ssl, &name, &length);
    return cursor_equals(cursor_make(name, length), "h2");
}
