#include "proxy/tls/keys.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "proxy/tls/ca.h"
#include "proxy/tls/roots.h"

enum {
    READ_AHEAD = 64 * 1024
};

/* RFC 7301 §3.1, best first. */
#define ALPN_H1 "\x08http/1.1"
#define ALPN_H2 "\x02h2"

static void free_items(struct tls_keys *keys)
{
    if (keys->items.storage)
        explicit_bzero(keys->items.storage, keys->items.capacity);
    buffer_free(&keys->items);
}

static void free_parsed(struct tls_keys *keys)
{
    if (keys->ca)
        ca_free(STEAL(keys->ca));
    SSL_CTX_free(STEAL(keys->server));
    SSL_CTX_free(STEAL(keys->client));
    SSL_CTX_free(STEAL(keys->listener));
}

void tls_keys_free(struct tls_keys *keys)
{
    free_items(keys);
    free_parsed(keys);
    buffer_free(&keys->renewals.names);
    *keys = (struct tls_keys){0};
}

static bool has_same_items(struct cursor old, struct cursor new, enum key_kind kind)
{
    struct key_item was, is;

    while (keyring_take(&old, kind, &was))
        if (!keyring_take(&new, kind, &is) || !cursor_same(was.value, is.value))
            return false;
    return !keyring_take(&new, kind, &is);
}

/* A secret may change every few seconds, and to parse the roots again would stall the gate. */
bool tls_keys_replace(struct tls_keys *keys, struct cursor items)
{
    static const enum key_kind parsed[] = {KEY_CA, KEY_ROOTS, KEY_LISTENER_CHAIN, KEY_LISTENER_KEY};
    bool has_news = !cursor_same(buffer_view(&keys->items), items);

    for (size_t i = 0; i < ARRAY_SIZE(parsed); i++)
        if (!has_same_items(buffer_view(&keys->items), items, parsed[i]))
            free_parsed(keys);
    free_items(keys);
    keys->items = buffer_make(items.length + 1);
    buffer_append_cursor(&keys->items, items);
    keys->has_listener = keyring_take(&items, KEY_LISTENER_CHAIN, &(struct key_item){0});
    renewal_queue_answer(&keys->renewals, has_news);
    return !keys->items.failed;
}

/* Sessions are never resumed, so each handshake is for the one name that was checked. */
static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context =
        OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) ? SSL_CTX_new(method) : NULL;

    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return context;
}

static SSL *end_new(SSL_CTX *context, struct error *error)
{
    SSL *ssl = context ? SSL_new(context) : NULL;

    if (!ssl)
        error_set(error, "cannot set up TLS: %s",
                  ERR_reason_error_string(ERR_peek_last_error()) ?: "out of memory");
    ERR_clear_error();
    return ssl;
}

static int choose_protocol(UNUSED SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length,
                           UNUSED void *context)
{
    static const unsigned char ours[] = ALPN_H2 ALPN_H1;

    return SSL_select_next_proto((unsigned char **)chosen, length, ours, sizeof(ours) - 1, offered,
                                 offered_length) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_NOACK;
}

static bool load_ca(struct tls_keys *keys, struct error *error)
{
    struct cursor items = buffer_view(&keys->items);
    struct key_item item;

    if (!keyring_take(&items, KEY_CA, &item))
        return error_set(error, "it is to be inspected, but this sandbox began with no authority");
    keys->ca = ca_load(item.value, error);
    return keys->ca != NULL;
}

static bool vouch(struct tls_keys *keys, const struct hostname *name, enum leaf_kind kind, SSL *ssl,
                  struct error *error)
{
    return (keys->ca || load_ca(keys, error)) && ca_issue(keys->ca, name, kind, ssl, error);
}

static bool shares_ecdsa_suite(const SSL *ssl)
{
    const STACK_OF(SSL_CIPHER) *offered = SSL_get_client_ciphers(ssl);

    for (int i = 0; i < sk_SSL_CIPHER_num(offered); i++) {
        const SSL_CIPHER *suite = sk_SSL_CIPHER_value(offered, i);

        if (SSL_CIPHER_get_auth_nid(suite) == NID_auth_ecdsa &&
            sk_SSL_CIPHER_find(SSL_get_ciphers(ssl), suite) >= 0)
            return true;
    }
    return false;
}

/* In TLS 1.3, SHA-256 stands for our curve. Before it, the lists of curves and suites count too. */
static bool takes_ecdsa(SSL *ssl)
{
    int fit = SSL_check_chain(ssl, SSL_get_certificate(ssl), SSL_get_privatekey(ssl), NULL);
    int scheme;

    for (int i = 0; SSL_get_sigalgs(ssl, i, NULL, NULL, &scheme, NULL, NULL) > 0; i++)
        if (scheme == NID_ecdsa_with_SHA256)
            return SSL_version(ssl) >= TLS1_3_VERSION ||
                   (shares_ecdsa_suite(ssl) && fit & CERT_PKEY_EE_PARAM);
    return false;
}

/*
 * A client that lists no signatures, such as BusyBox's, takes only SHA-1 (RFC 5246 §7.4.1.4.1).
 * With RSA key transport nothing is signed, though OpenSSL's security level still objects.
 */
static bool avoid_signing(SSL *ssl)
{
    SSL_set_security_level(ssl, 0);
    return SSL_set_cipher_list(ssl, "AES128-GCM-SHA256:AES256-GCM-SHA384") == 1;
}

/* Called once the hello is read. Only a client that needs RSA makes us pay for it. */
static int add_rsa_leaf(SSL *ssl, void *name)
{
    struct error error;

    if (SSL_get_sigalgs(ssl, -1, NULL, NULL, NULL, NULL, NULL) == 0 && !avoid_signing(ssl))
        return false;
    return takes_ecdsa(ssl) ||
           vouch(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)), name, LEAF_RSA, ssl, &error);
}

SSL *tls_keys_impersonate(struct tls_keys *keys, const struct hostname *name, struct error *error)
{
    SSL *ssl;

    if (!keys->server && (keys->server = context_new(TLS_server_method()))) {
        SSL_CTX_set_alpn_select_cb(keys->server, choose_protocol, NULL);
        if (!SSL_CTX_set_app_data(keys->server, keys))
            SSL_CTX_free(STEAL(keys->server));
    }
    ssl = end_new(keys->server, error);
    if (ssl && vouch(keys, name, LEAF_ECDSA, ssl, error)) {
        SSL_set_cert_cb(ssl, add_rsa_leaf, (void *)name);
        SSL_set_accept_state(ssl);
        return ssl;
    }
    SSL_free(ssl);
    ERR_clear_error();
    return NULL;
}

static BIO *open_item(struct cursor items, enum key_kind kind)
{
    struct key_item item;

    return keyring_take(&items, kind, &item)
               ? BIO_new_mem_buf(item.value.data, (int)item.value.length)
               : NULL;
}

static bool use_chain(SSL_CTX *context, BIO *pem)
{
    X509 *certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    bool ok = certificate && SSL_CTX_use_certificate(context, certificate) == 1;

    X509_free(certificate);
    while (ok && (certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL))) {
        ok = SSL_CTX_add1_chain_cert(context, certificate) == 1;
        X509_free(certificate);
    }
    return ok;
}

static SSL_CTX *listener_context_new(struct cursor items)
{
    SSL_CTX *context = context_new(TLS_server_method());
    BIO *chain = open_item(items, KEY_LISTENER_CHAIN), *pem = open_item(items, KEY_LISTENER_KEY);
    EVP_PKEY *key = context && pem ? PEM_read_bio_PrivateKey(pem, NULL, NULL, (char[]){""}) : NULL;

    if (!chain || !key || !use_chain(context, chain) || SSL_CTX_use_PrivateKey(context, key) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        SSL_CTX_free(STEAL(context));
    EVP_PKEY_free(key);
    BIO_free(pem);
    BIO_free(chain);
    return context;
}

SSL *tls_keys_listen(struct tls_keys *keys, struct error *error)
{
    SSL *ssl;

    keys->listener = keys->listener ?: listener_context_new(buffer_view(&keys->items));
    ssl = end_new(keys->listener, error);
    if (ssl)
        SSL_set_accept_state(ssl);
    return ssl;
}

static SSL_CTX *client_context_new(struct cursor items)
{
    SSL_CTX *context = context_new(TLS_client_method());

    if (!context)
        return NULL;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(context),
                                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!roots_attach(context, items))
        SSL_CTX_free(STEAL(context));
    return context;
}

SSL *tls_keys_connect(struct tls_keys *keys, const struct host *host, bool offers_h2,
                      struct error *error)
{
    struct cursor offer = cursor_from_string(offers_h2 ? ALPN_H2 ALPN_H1 : ALPN_H1);
    struct host_text name = host_format(host, 0);
    SSL *ssl;

    keys->client = keys->client ?: client_context_new(buffer_view(&keys->items));
    ssl = end_new(keys->client, error);
    if (!ssl)
        return NULL;
    SSL_set_connect_state(ssl);
    if (SSL_set1_host(ssl, name.text) &&
        (host->is_address || SSL_set_tlsext_host_name(ssl, name.text)) &&
        SSL_set_alpn_protos(ssl, offer.data, (unsigned)offer.length) == 0)
        return ssl;
    SSL_free(ssl);
    ERR_clear_error();
    error_no_memory(error);
    return NULL;
}
