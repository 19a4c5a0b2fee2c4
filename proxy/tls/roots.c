#include "proxy/tls/roots.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/macros.h"
#include "proxy/auth/keyring.h"

struct root {
    struct root *next;
    X509_NAME *subject;
    unsigned char *der; /* NULL once it has been parsed */
    long length;
};

static void free_roots(UNUSED void *context, void *first, UNUSED CRYPTO_EX_DATA *data,
                       UNUSED int index, UNUSED long number, UNUSED void *pointer)
{
    for (struct root *root = first, *next; root; root = next) {
        next = root->next;
        X509_NAME_free(root->subject);
        OPENSSL_free(root->der);
        free(root);
    }
}

/* RFC 5280 §4.1: within two sequences, it follows four elements and perhaps a tagged version. */
static X509_NAME *read_subject(const unsigned char *next, long length)
{
    const unsigned char *end = next + length;
    int tag, class;

    for (int count = 0; count < 2 + 4; count += class == V_ASN1_UNIVERSAL) {
        if (ASN1_get_object(&next, &length, &tag, &class, end - next) & 0x80)
            return NULL;
        if (count >= 2)
            next += length;
    }
    return d2i_X509_NAME(NULL, &next, end - next);
}

/* Returns the new end of the list. */
static struct root **append_roots(struct root **end, struct cursor pem)
{
    BIO *bio = BIO_new_mem_buf(pem.data, (int)pem.length);

    for (int left = 0; bio && BIO_pending(bio) > 0 && BIO_pending(bio) != left;) {
        struct root root = {0};

        left = BIO_pending(bio);
        if (!PEM_bytes_read_bio(&root.der, &root.length, NULL, PEM_STRING_X509_TRUSTED, bio, NULL,
                                NULL))
            continue;
        root.subject = read_subject(root.der, root.length);
        if (root.subject && (*end = malloc(sizeof(root)))) {
            **end = root;
            end = &(*end)->next;
        } else {
            X509_NAME_free(root.subject);
            OPENSSL_free(root.der);
        }
    }
    BIO_free(bio);
    return end;
}

static void load(struct root *root, X509_STORE *store, const X509_NAME *subject)
{
    for (; root; root = root->next) {
        const unsigned char *next = root->der;
        X509 *parsed;

        if (!root->der || X509_NAME_cmp(root->subject, subject) != 0)
            continue;
        parsed = d2i_X509_AUX(NULL, &next, root->length);
        if (parsed)
            X509_STORE_add_cert(store, parsed);
        X509_free(parsed);
        OPENSSL_free(STEAL(root->der));
    }
}

/* With X509_V_FLAG_PARTIAL_CHAIN, a chain ends at the first root that is in it or signed it. */
static int verify(X509_STORE_CTX *check, void *roots)
{
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(check);
    X509_STORE *store = X509_STORE_CTX_get0_store(check);

    ERR_set_mark();
    for (int i = 0; i < sk_X509_num(chain); i++) {
        load(roots, store, X509_get_subject_name(sk_X509_value(chain, i)));
        load(roots, store, X509_get_issuer_name(sk_X509_value(chain, i)));
    }
    ERR_pop_to_mark();
    return X509_verify_cert(check) > 0;
}

/* The context owns the list, since a handshake may outlast the keyring. */
bool roots_attach(SSL_CTX *context, struct cursor items)
{
    static int index = -1;
    struct root *first = NULL, **end = &first;
    struct key_item item;

    if (index < 0)
        index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_roots);
    while (keyring_take(&items, KEY_ROOTS, &item))
        end = append_roots(end, item.value);
    if (index < 0 || !SSL_CTX_set_ex_data(context, index, first)) {
        free_roots(NULL, first, NULL, 0, 0, NULL);
        return false;
    }
    SSL_CTX_set_cert_verify_callback(context, verify, first);
    return true;
}
