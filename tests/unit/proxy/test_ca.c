#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "proxy/tls/ca.h"
#include "tests/unit/support/policy.h"

#define LONG_LABEL "a123456789b123456789c123456789d123456789e123456789f123456789"

static const char rules[] = "network:\n"
                            "  allow:\n"
                            "    - plain.example\n"
                            "    - {host: exact.example, methods: [GET]}\n"
                            "    - {host: \"**.wild.example\", inspect: true}\n"
                            "secrets: [{env: KEY, hosts: [secret.example]}]\n";

struct fixture {
    struct ca *ca;
    struct buffer certificate;
    X509 *root;
    SSL_CTX *context;
};

static struct fixture make(const char *text)
{
    struct fixture made = {.certificate = buffer_make(1 << 16),
                           .context = SSL_CTX_new(TLS_server_method())};
    AUTO_BUFFER struct buffer pem = buffer_make(1 << 16);
    struct policy *policy = parse(text);
    struct error error;
    BIO *bio;

    assert_true(ca_create(policy, "k3f9x2", &pem, &error));
    made.ca = ca_load(buffer_view(&pem), &error);
    assert_non_null(made.ca);
    assert_true(ca_export(made.ca, &made.certificate));
    bio = BIO_new_mem_buf(buffer_string(&made.certificate), -1);
    made.root = PEM_read_bio_X509(bio, NULL, NULL, NULL);
    BIO_free(bio);
    policy_free(policy);
    return made;
}

static void release(struct fixture *fixture)
{
    ca_free(fixture->ca);
    buffer_free(&fixture->certificate);
    X509_free(fixture->root);
    SSL_CTX_free(fixture->context);
}

/* The caller frees it. NULL if the authority refuses. */
static X509 *leaf_for(const struct fixture *fixture, const char *text)
{
    SSL *ssl = SSL_new(fixture->context);
    struct hostname name;
    struct error error;
    X509 *leaf = NULL;

    assert_true(hostname_parse(cursor_from_string(text), &name));
    if (ca_issue(fixture->ca, &name, LEAF_ECDSA, ssl, &error))
        leaf = X509_dup(SSL_get_certificate(ssl));
    SSL_free(ssl);
    return leaf;
}

/* As a strict client does, whose clock is twelve hours behind. */
static int verify(X509 *root, X509 *leaf, const char *name)
{
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    X509_STORE *store = X509_STORE_new();
    int result;

    X509_STORE_add_cert(store, root);
    X509_STORE_CTX_init(context, store, leaf, NULL);
    X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER);
    X509_STORE_CTX_set_flags(context, X509_V_FLAG_X509_STRICT);
    X509_STORE_CTX_set_time(context, 0, time(NULL) - (time_t)12 * 60 * 60);
    X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(context), name, 0);
    X509_verify_cert(context);
    result = X509_STORE_CTX_get_error(context);
    X509_STORE_CTX_free(context);
    X509_STORE_free(store);
    return result;
}

static void only_inspected_names_get_a_leaf(UNUSED void **state)
{
    static const struct {
        const char *name;
        bool is_admitted;
    } cases[] = {
        {"exact.example", true},    {"secret.example", true},
        {"a.b.wild.example", true}, {LONG_LABEL "." LONG_LABEL ".wild.example", true},
        {"plain.example", false},   {"inexact.example", false},
        {"example", false},         {"exact.example.test", false},
    };
    CLEANUP(release) struct fixture fixture = make(rules);

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        X509 *leaf = leaf_for(&fixture, cases[i].name);

        assert_int_equal(leaf != NULL, cases[i].is_admitted);
        if (leaf)
            assert_int_equal(verify(fixture.root, leaf, cases[i].name), X509_V_OK);
        X509_free(leaf);
    }
}

static void any_host_leaves_names_free_and_addresses_excluded(UNUSED void **state)
{
    CLEANUP(release)
    struct fixture fixture = make("network: {allow: [{host: \"**\", inspect: true}]}");
    X509 *leaf = leaf_for(&fixture, "any.test");
    int critical;
    NAME_CONSTRAINTS *constraints =
        X509_get_ext_d2i(fixture.root, NID_name_constraints, &critical, NULL);

    assert_int_equal(verify(fixture.root, leaf, "any.test"), X509_V_OK);
    assert_int_equal(critical, 1);
    assert_int_equal(sk_GENERAL_SUBTREE_num(constraints->excludedSubtrees), 2);
    assert_int_equal(X509_get_pathlen(fixture.root), 0);
    NAME_CONSTRAINTS_free(constraints);
    X509_free(leaf);
}

static void a_leaf_is_reused_and_never_for_another_name(UNUSED void **state)
{
    CLEANUP(release) struct fixture fixture = make(rules);
    char name[32];

    for (int i = 0; i < 600; i++) {
        X509 *first, *second;

        snprintf(name, sizeof(name), "n%d.wild.example", i);
        first = leaf_for(&fixture, name);
        second = leaf_for(&fixture, name);
        assert_int_equal(X509_check_host(first, name, 0, 0, NULL), 1);
        assert_int_equal(X509_cmp(first, second), 0);
        X509_free(first);
        X509_free(second);
    }
}

static void a_later_policy_is_held_against_the_constraints(UNUSED void **state)
{
    static const struct {
        const char *host;
        bool is_omitted;
    } cases[] = {
        {"x.wild.example", false},
        {"*.x.wild.example", false},
        {"plain.example", true},
        {"*.other.example", true},
        {"**", true},
    };
    CLEANUP(release) struct fixture fixture = make(rules);
    char text[128];

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct policy *policy;

        snprintf(text, sizeof(text), "network: {allow: [{host: \"%s\", inspect: true}]}",
                 cases[i].host);
        policy = parse(text);
        assert_int_equal(ca_find_omitted(buffer_view(&fixture.certificate), policy) != NULL,
                         cases[i].is_omitted);
        assert_non_null(ca_find_omitted(cursor_make(NULL, 0), policy));
        policy_free(policy);
    }
}

static void a_damaged_certificate_is_not_the_end_of_the_chain(UNUSED void **state)
{
    AUTO_BUFFER struct buffer pem = buffer_make(1 << 16);
    struct policy *policy = parse(rules);
    struct error error;

    assert_true(ca_create(policy, "k3f9x2", &pem, &error));
    policy_free(policy);
    buffer_append_string(&pem, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    assert_null(ca_load(buffer_view(&pem), &error));
    assert_non_null(strstr(error.message, "cannot read a certificate"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_inspected_names_get_a_leaf),
        cmocka_unit_test(any_host_leaves_names_free_and_addresses_excluded),
        cmocka_unit_test(a_leaf_is_reused_and_never_for_another_name),
        cmocka_unit_test(a_later_policy_is_held_against_the_constraints),
        cmocka_unit_test(a_damaged_certificate_is_not_the_end_of_the_chain),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
