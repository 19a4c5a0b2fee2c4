/*
 * Leaves of a kind share one key, made when it is first needed, since making a key costs more than
 * signing for it. They are kept in a table with one place for each hash of a name, so a workload
 * that asks for many names costs only time.
 */
#include "proxy/tls/ca.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>

#include "base/hash.h"

enum {
    BACKDATED_DAYS = 1, /* for a guest whose clock is behind */
    CA_DAYS = 3650,
    LEAF_DAYS = 7,
    LEAF_REUSE_SECONDS = 24 * 60 * 60,
    LEAVES_MAX = 512,
    SERIAL_BITS = 127,
    RSA_BITS = 2048,
    RSA_PRIMES = 3, /* the gate waits for them, and three are found sooner than two */
};

struct leaf {
    struct hostname name;
    X509 *certificate;
    time_t minted_at;
};

struct ca {
    EVP_PKEY *key;
    STACK_OF(X509) * chain; /* the key's own certificate first */
    STACK_OF(X509) * sent;  /* those of them that are not roots; borrowed */
    EVP_PKEY *leaf_keys[LEAF_KINDS];
    struct leaf leaves[LEAF_KINDS][LEAVES_MAX];
};

struct extension {
    int nid;
    const char *value; /* as in x509v3_config(5) */
};

static const struct extension ca_extensions[] = {
    {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
    {NID_key_usage, "critical,keyCertSign,cRLSign"},
    {NID_subject_key_identifier, "hash"},
    {NID_undef, NULL},
};

static void release_bio(BIO **bio)
{
    BIO_free(*bio);
}

static void release_key(EVP_PKEY **key)
{
    EVP_PKEY_free(*key);
}

static void release_certificate(X509 **certificate)
{
    X509_free(*certificate);
}

static void release_chain(STACK_OF(X509) * *chain)
{
    sk_X509_pop_free(*chain, X509_free);
}

/* What stayed in OpenSSL's queue would be taken for the next connection's failure. */
static bool fail(struct error *error, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return error_set(error, "%s: %s", what, reason ?: "OpenSSL gives no reason");
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool ok = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));

    BN_free(number);
    return ok;
}

/* A common name has at most 64 bytes. Clients go by the alternative name, and need none. */
static bool set_subject(X509 *certificate, const char *name)
{
    X509_NAME *subject = X509_get_subject_name(certificate);

    return X509_NAME_add_entry_by_NID(subject, NID_organizationName, MBSTRING_UTF8,
                                      (const uint8_t *)"fwctl", -1, -1, 0) &&
           (strlen(name) > ub_common_name ||
            X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_UTF8,
                                       (const uint8_t *)name, -1, -1, 0));
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    bool ok = true;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; ok && extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->nid, extensions->value);

        ok = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return ok;
}

/* All but the signature. A NULL `issuer` is the certificate itself. */
static X509 *new_certificate(const char *name, EVP_PKEY *key, X509 *issuer, int days,
                             const struct extension *extensions)
{
    CLEANUP(release_certificate) X509 *certificate = X509_new();

    issuer = issuer ?: certificate;
    if (!certificate || !X509_set_version(certificate, X509_VERSION_3) ||
        !set_serial(certificate) || !set_subject(certificate, name) ||
        !X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) ||
        !X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) ||
        !X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) ||
        !X509_set_pubkey(certificate, key) || !add_extensions(certificate, issuer, extensions))
        return NULL;
    return STEAL(certificate);
}

static bool append_written(struct buffer *pem, BIO *bio)
{
    char *text = NULL;
    long length = BIO_get_mem_data(bio, &text);

    buffer_append(pem, text, (size_t)length);
    return !pem->failed;
}

/* A place among the hosts that a policy inspects. Zeroed is at the start. */
struct walk {
    size_t list; /* 0 for the shared rules, then one for each role's and ceiling's */
    size_t rule, secret, host;
};

static const struct rule *next_inspected(const struct policy *policy, struct walk *walk)
{
    size_t roles = policy->role_count;

    for (; walk->list <= roles + policy->ceilings.count; walk->list++, walk->rule = 0) {
        const struct network_policy *network =
            walk->list == 0       ? &policy->network
            : walk->list <= roles ? &policy->roles[walk->list - 1].own
                                  : &policy->ceilings.items[walk->list - roles - 1].policy->network;

        while (walk->rule < network->allow_count) {
            const struct rule *rule = &network->allow[walk->rule++];

            if ((rule->name || rule->kind == RULE_ANY_HOST) &&
                (rule->inspect || rule->methods.count > 0 || rule->paths.count > 0))
                return rule;
        }
    }
    for (; walk->secret < policy->secrets.count; walk->secret++, walk->host = 0)
        if (walk->host < policy->secrets.items[walk->secret].host_count)
            return &policy->secrets.items[walk->secret].hosts[walk->host++];
    return NULL;
}

static bool add_subtree(STACK_OF(GENERAL_SUBTREE) * *subtrees, int type, struct cursor base)
{
    GENERAL_SUBTREE *subtree = GENERAL_SUBTREE_new();
    ASN1_STRING *value =
        ASN1_STRING_type_new(type == GEN_DNS ? V_ASN1_IA5STRING : V_ASN1_OCTET_STRING);

    if (!*subtrees)
        *subtrees = sk_GENERAL_SUBTREE_new_null();
    if (*subtrees && subtree && value && ASN1_STRING_set(value, base.data, (int)base.length) &&
        sk_GENERAL_SUBTREE_push(*subtrees, subtree) > 0) {
        GENERAL_NAME_set0_value(subtree->base, type, value);
        return true;
    }
    ASN1_STRING_free(value);
    GENERAL_SUBTREE_free(subtree);
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* An empty list would permit every name, so that is kept for "**". */
static bool permit_names(NAME_CONSTRAINTS *constraints, const struct policy *policy)
{
    CLEANUP(strings_free) struct strings names = {0};
    struct walk walk = {0};

    for (const struct rule *rule; (rule = next_inspected(policy, &walk));) {
        if (rule->kind == RULE_ANY_HOST)
            return true;
        if (!strings_add(&names, rule->name))
            return false;
    }
    if (names.count == 0 && !strings_add(&names, "invalid"))
        return false;
    qsort(names.items, names.count, sizeof(*names.items), compare_names);
    for (size_t i = 0; i < names.count; i++)
        if ((i == 0 || strcmp(names.items[i - 1], names.items[i]) != 0) &&
            !add_subtree(&constraints->permittedSubtrees, GEN_DNS,
                         cursor_from_string(names.items[i])))
            return false;
    return true;
}

/* RFC 5280 §4.2.1.10. Permits the names that `policy` inspects, and excludes every address. */
static bool constrain_names(X509 *certificate, const struct policy *policy)
{
    static const uint8_t every_v4[2 * 4], every_v6[2 * 16]; /* an address and a mask */
    NAME_CONSTRAINTS *constraints = NAME_CONSTRAINTS_new();
    bool ok = constraints && permit_names(constraints, policy) &&
              add_subtree(&constraints->excludedSubtrees, GEN_IPADD,
                          cursor_make(every_v4, sizeof(every_v4))) &&
              add_subtree(&constraints->excludedSubtrees, GEN_IPADD,
                          cursor_make(every_v6, sizeof(every_v6))) &&
              X509_add1_ext_i2d(certificate, NID_name_constraints, constraints, true,
                                X509V3_ADD_DEFAULT) == 1;

    NAME_CONSTRAINTS_free(constraints);
    return ok;
}

/* A base with a leading dot is for the names under it alone. */
static bool is_within(const char *name, const ASN1_STRING *base)
{
    const char *suffix = (const char *)ASN1_STRING_get0_data(base);
    size_t length = (size_t)ASN1_STRING_length(base), start;

    if (length == 0 || length > strlen(name))
        return length == 0;
    start = strlen(name) - length;
    return strncasecmp(name + start, suffix, length) == 0 &&
           (start == 0 || suffix[0] == '.' || name[start - 1] == '.');
}

/* `if_none` is the answer for subtrees that say nothing of host names. */
static bool subtrees_hold(const STACK_OF(GENERAL_SUBTREE) * subtrees, const char *name,
                          bool if_none)
{
    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); i++) {
        const GENERAL_NAME *base = sk_GENERAL_SUBTREE_value(subtrees, i)->base;

        if (base->type != GEN_DNS)
            continue;
        if (is_within(name, base->d.dNSName))
            return true;
        if_none = false;
    }
    return if_none;
}

static bool admits(const X509 *certificate, const char *name)
{
    int critical;
    NAME_CONSTRAINTS *constraints =
        X509_get_ext_d2i(certificate, NID_name_constraints, &critical, NULL);
    bool ok = constraints ? subtrees_hold(constraints->permittedSubtrees, name, true) &&
                                !subtrees_hold(constraints->excludedSubtrees, name, false)
                          : critical == -1; /* there are none, rather than unreadable ones */

    NAME_CONSTRAINTS_free(constraints);
    return ok;
}

static bool chain_admits(const STACK_OF(X509) * chain, const char *name)
{
    for (int i = 0; i < sk_X509_num(chain); i++)
        if (!admits(sk_X509_value(chain, i), name))
            return false;
    return sk_X509_num(chain) > 0;
}

bool ca_create(const struct policy *policy, const char *sandbox, struct buffer *pem,
               struct error *error)
{
    CLEANUP(release_key) EVP_PKEY *key = EVP_EC_gen("P-256");
    CLEANUP(release_certificate) X509 *certificate = NULL;
    CLEANUP(release_bio) BIO *bio = BIO_new(BIO_s_mem());
    char name[ub_common_name + 1];

    snprintf(name, sizeof(name), "fwctl sandbox %s", sandbox);
    if (!key || !bio || !(certificate = new_certificate(name, key, NULL, CA_DAYS, ca_extensions)) ||
        !constrain_names(certificate, policy) || !X509_sign(certificate, key, EVP_sha256()) ||
        !PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(bio, certificate))
        return fail(error, "cannot make a certificate authority");
    return append_written(pem, bio) ||
           error_set(error, "the policy inspects too many hosts for one certificate authority; "
                            "cover them with wildcards");
}

/* OpenSSL would otherwise ask on the terminal. */
static int refuse_password(UNUSED char *password, UNUSED int size, UNUSED int writing,
                           UNUSED void *context)
{
    return -1;
}

static BIO *open_text(struct cursor pem)
{
    return pem.length <= INT_MAX ? BIO_new_mem_buf(pem.data, (int)pem.length) : NULL;
}

/* The certificate for `key`, unless that is NULL, is put first. */
static STACK_OF(X509) * read_chain(struct cursor pem, const EVP_PKEY *key)
{
    CLEANUP(release_chain) STACK_OF(X509) *chain = sk_X509_new_null();
    CLEANUP(release_bio) BIO *bio = open_text(pem);

    while (chain && bio) {
        CLEANUP(release_certificate)
        X509 *certificate = PEM_read_bio_X509(bio, NULL, refuse_password, NULL);
        int flags = X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP;

        /* One that is damaged may have had constraints, and is not the end of the chain. */
        if (!certificate)
            return ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE ? STEAL(chain)
                                                                                : NULL;
        if (key && X509_check_private_key(certificate, key))
            flags |= X509_ADD_FLAG_PREPEND;
        if (!X509_add_cert(chain, certificate, flags))
            break;
    }
    return NULL;
}

static X509 *own_certificate(const struct ca *ca)
{
    return sk_X509_value(ca->chain, 0);
}

static bool read_ca(struct ca *ca, struct cursor pem, struct error *error)
{
    CLEANUP(release_bio) BIO *bio = open_text(pem);

    ca->key = bio ? PEM_read_bio_PrivateKey(bio, NULL, refuse_password, NULL) : NULL;
    if (!ca->key)
        return error_set(error, "there is no private key; give one in PEM, with no passphrase");
    if (!EVP_PKEY_is_a(ca->key, "RSA") && !EVP_PKEY_is_a(ca->key, "EC"))
        return error_set(error, "the key is of a kind that many clients refuse; use RSA or EC");
    ca->chain = read_chain(pem, ca->key);
    if (!ca->chain)
        return fail(error, "cannot read a certificate");
    if (!own_certificate(ca))
        return error_set(error, "there is no certificate; give one in PEM");
    if (!X509_check_private_key(own_certificate(ca), ca->key))
        return error_set(error, "the certificate is for another key; give a pair that match");
    if (X509_check_ca(own_certificate(ca)) != 1)
        return error_set(error, "the certificate may not sign others; give one with CA:TRUE and "
                                "keyCertSign");
    ca->sent = sk_X509_new_null();
    return (ca->sent && X509_add_certs(ca->sent, ca->chain, X509_ADD_FLAG_NO_SS)) ||
           error_no_memory(error);
}

struct ca *ca_load(struct cursor pem, struct error *error)
{
    struct ca *ca = calloc(1, sizeof(*ca));

    if (ca ? !read_ca(ca, pem, error) : !error_no_memory(error))
        ca_free(STEAL(ca));
    ERR_clear_error();
    return ca;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    for (size_t kind = 0; kind < LEAF_KINDS; kind++) {
        for (size_t i = 0; i < LEAVES_MAX; i++)
            X509_free(ca->leaves[kind][i].certificate);
        EVP_PKEY_free(ca->leaf_keys[kind]);
    }
    sk_X509_free(ca->sent);
    release_chain(&ca->chain);
    EVP_PKEY_free(ca->key);
    free(ca);
}

bool ca_check_dates(const struct ca *ca, struct error *error)
{
    const X509 *certificate = own_certificate(ca);

    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0)
        return error_set(error, "the certificate has expired; renew it");
    return X509_cmp_current_time(X509_get0_notBefore(certificate)) < 0 ||
           error_set(error, "the certificate is not valid yet; check this machine's clock");
}

bool ca_export(const struct ca *ca, struct buffer *pem)
{
    CLEANUP(release_bio) BIO *bio = BIO_new(BIO_s_mem());

    for (int i = 0; bio && i < sk_X509_num(ca->chain); i++)
        if (!PEM_write_bio_X509(bio, sk_X509_value(ca->chain, i)))
            return false;
    return bio && append_written(pem, bio);
}

const struct rule *ca_find_omitted(struct cursor certificates, const struct policy *policy)
{
    CLEANUP(release_chain) STACK_OF(X509) *chain = read_chain(certificates, NULL);
    char sample[sizeof("*.") + HOSTNAME_MAX];
    const struct rule *rule;
    struct walk walk = {0};

    while ((rule = next_inspected(policy, &walk))) {
        snprintf(sample, sizeof(sample), "%s%s", rule->kind == RULE_EXACT ? "" : "*.",
                 rule->name ?: "*");
        if (!chain_admits(chain, sample))
            break;
    }
    ERR_clear_error();
    return rule;
}

static EVP_PKEY *make_rsa_key(void)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL);
    EVP_PKEY *key = NULL;

    if (context && EVP_PKEY_keygen_init(context) > 0 &&
        EVP_PKEY_CTX_set_rsa_keygen_bits(context, RSA_BITS) > 0 &&
        EVP_PKEY_CTX_set_rsa_keygen_primes(context, RSA_PRIMES) > 0)
        EVP_PKEY_generate(context, &key);
    EVP_PKEY_CTX_free(context);
    return key;
}

static X509 *mint(struct ca *ca, const struct hostname *name, enum leaf_kind kind)
{
    EVP_PKEY **key = &ca->leaf_keys[kind];
    CLEANUP(release_certificate) X509 *certificate = NULL;
    char alternative[sizeof("DNS:") + HOSTNAME_MAX];
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, kind == LEAF_RSA ? "critical,digitalSignature,keyEncipherment"
                                         : "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_alt_name, alternative},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid,issuer"},
        {NID_undef, NULL},
    };

    snprintf(alternative, sizeof(alternative), "DNS:%s", name->text);
    if (!*key && !(*key = kind == LEAF_RSA ? make_rsa_key() : EVP_EC_gen("P-256")))
        return NULL;
    certificate = new_certificate(name->text, *key, own_certificate(ca), LEAF_DAYS, extensions);
    return certificate && X509_sign(certificate, ca->key, EVP_sha256()) ? STEAL(certificate) : NULL;
}

bool ca_issue(struct ca *ca, const struct hostname *name, enum leaf_kind kind, SSL *ssl,
              struct error *error)
{
    struct leaf *leaf = &ca->leaves[kind][hash_bytes(hostname_view(name), 0) % LEAVES_MAX];
    time_t now = time(NULL);

    if (!leaf->certificate || !hostname_equal(&leaf->name, name) || now < leaf->minted_at ||
        now - leaf->minted_at >= LEAF_REUSE_SECONDS) {
        if (!chain_admits(ca->chain, name->text))
            return error_set(error,
                             "the certificate authority may not stand in for %s; restart the "
                             "sandbox with one that may",
                             name->text);
        X509_free(leaf->certificate);
        *leaf = (struct leaf){*name, mint(ca, name, kind), now};
    }
    return (leaf->certificate && SSL_use_cert_and_key(ssl, leaf->certificate, ca->leaf_keys[kind],
                                                      ca->sent, true) == 1) ||
           fail(error, "cannot make a certificate");
}
