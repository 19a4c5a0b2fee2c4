/* OpenSSL as an oracle: we take what its clients send, and read the name that its servers read. */
#include "proxy/wire/hello.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tests/unit/support/client_hello.h"

static const struct client {
    int version;
    bool has_alpn;
    const char *groups;
    size_t ech_length;
} clients[] = {
    {TLS1_3_VERSION, false, "X25519:P-256", 0}, {TLS1_3_VERSION, true, "P-521", 0},
    {TLS1_2_VERSION, true, "P-256", 0},         {TLS1_3_VERSION, true, "X25519", 250},
    {TLS1_3_VERSION, true, "X25519", 1800},     {TLS1_3_VERSION, false, "X25519", 20000},
};

static int add_dummy_ech(UNUSED SSL *ssl, UNUSED unsigned type, const unsigned char **content,
                         size_t *length, UNUSED int *alert, void *client)
{
    static const unsigned char zeros[20000];

    *content = zeros;
    *length = ((const struct client *)client)->ech_length;
    return 1;
}

static SSL *open_in_memory(SSL_CTX *context)
{
    SSL *ssl = SSL_new(context);

    assert_non_null(ssl);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    return ssl;
}

static void connect_to(const struct client *client, const char *name, struct buffer *wire)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    char *bytes = NULL;
    long length;
    SSL *ssl;

    assert_true(SSL_CTX_set_max_proto_version(context, client->version));
    assert_true(SSL_CTX_set1_groups_list(context, client->groups));
    if (client->has_alpn)
        assert_int_equal(SSL_CTX_set_alpn_protos(context, (const uint8_t *)"\2h2", 3), 0);
    /* An OpenSSL that knows ECH may keep its number to itself; any unknown one does as well. */
    if (client->ech_length > 0)
        assert_true(SSL_CTX_add_client_custom_ext(
            context, SSL_extension_supported(CLIENT_HELLO_ECH) ? 0xfafa : CLIENT_HELLO_ECH,
            add_dummy_ech, NULL, (void *)client, NULL, NULL));
    ssl = open_in_memory(context);
    if (name)
        assert_true(SSL_set_tlsext_host_name(ssl, name));
    assert_int_equal(SSL_get_error(ssl, SSL_connect(ssl)), SSL_ERROR_WANT_READ);
    length = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);
    buffer_append(wire, bytes, (size_t)length);
    SSL_free(ssl);
    SSL_CTX_free(context);
}

struct observation {
    bool was_accepted;
    char name[256]; /* empty if it had none */
};

static int note_name(SSL *ssl, int *alert, void *argument)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    struct observation *observation = argument;

    observation->was_accepted = true;
    snprintf(observation->name, sizeof(observation->name), "%s", name ?: "");
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static struct observation show_to_server(SSL_CTX *context, struct cursor wire)
{
    struct observation observation = {0};
    SSL *ssl = open_in_memory(context);

    SSL_CTX_set_tlsext_servername_callback(context, note_name);
    SSL_CTX_set_tlsext_servername_arg(context, &observation);
    BIO_write(SSL_get_rbio(ssl), wire.data, (int)wire.length);
    assert_true(SSL_accept(ssl) <= 0);
    SSL_free(ssl);
    ERR_clear_error();
    return observation;
}

static void what_real_clients_send_is_read_a_byte_at_a_time(UNUSED void **state)
{
    static const struct {
        const char *sent, *read;
    } names[] = {{"a.example", "a.example"}, {"WWW.A_b.Example.", "www.a_b.example"}, {NULL, ""}};

    for (size_t i = 0; i < ARRAY_SIZE(clients) * ARRAY_SIZE(names); i++) {
        const char *sent = names[i % ARRAY_SIZE(names)].sent;
        struct hello_reader reader = {0};
        struct hostname name = {0};
        SCRATCH(wire);

        connect_to(&clients[i / ARRAY_SIZE(names)], sent, &wire);
        for (size_t length = 0; length < buffer_length(&wire); length++)
            assert_int_equal(hello_read(&reader, cursor_make(wire.storage, length), &name),
                             HELLO_MORE);
        assert_int_equal(hello_read(&reader, buffer_view(&wire), &name),
                         sent ? HELLO_NAMED : HELLO_NAMELESS);
        assert_string_equal(name.text, names[i % ARRAY_SIZE(names)].read);
    }
}

/* The message out of its one record, with a fixed random so that every run is the same. */
static void take_message(const struct client *client, const char *name, struct buffer *message)
{
    struct cursor rest, content = {0};
    SCRATCH(wire);

    connect_to(client, name, &wire);
    rest = buffer_view(&wire);
    assert_true(cursor_skip(&rest, 3) && cursor_take_u16_prefixed(&rest, &content));
    buffer_append_cursor(message, cursor_take_up_to(&content, 6));
    bytes_repeat(message, 'r', cursor_take_up_to(&content, 32).length);
    buffer_append_cursor(message, content);
}

struct aggregate {
    size_t same, changed, refused;
};

static void compare(SSL_CTX *server, struct cursor wire, const char *original,
                    struct aggregate *aggregate)
{
    AUTO_FREE void *copy = bytes_copy(wire);
    struct observation theirs = show_to_server(server, wire);
    struct hostname ours = {0};
    enum hello_result result =
        hello_read(&(struct hello_reader){0}, cursor_make(copy, wire.length), &ours);
    struct cursor name = cursor_from_string(theirs.name);

    if (!theirs.was_accepted || result == HELLO_INVALID) {
        aggregate->refused++;
        return;
    }
    assert_int_equal(result, cursor_at_end(&name) ? HELLO_NAMELESS : HELLO_NAMED);
    cursor_skip_suffix(&name, ".");
    if (result == HELLO_NAMED && !cursor_equals_caseless(name, ours.text))
        fail_msg("we read %s, and OpenSSL %s", ours.text, theirs.name);
    if (cursor_equals_caseless(name, original))
        aggregate->same++;
    else
        aggregate->changed++;
}

static void whenever_both_accept_a_mutated_hello_the_name_is_the_same(UNUSED void **state)
{
    SSL_CTX *server = SSL_CTX_new(TLS_server_method());
    struct random random = {2};
    struct aggregate aggregate = {0};

    for (size_t i = 0; i < 40; i++) {
        SCRATCH(name);
        SCRATCH(original);

        bytes_random_name(&name, &random);
        take_message(&clients[i % 4], buffer_string(&name), &original);
        for (int round = 0; round < 200; round++) {
            SCRATCH(message);
            SCRATCH(wire);

            buffer_append_cursor(&message, buffer_view(&original));
            if (round % 4 != 0)
                bytes_damage(&message, &random);
            client_hello_records(&wire, buffer_view(&message), 16 + random_below(&random, 800));
            if (round % 4 == 0)
                bytes_mutate(&wire, &random);
            compare(server, buffer_view(&wire), buffer_string(&name), &aggregate);
        }
    }
    SSL_CTX_free(server);
    /* Agreement would mean little if one side refused nearly everything. */
    assert_true(aggregate.same > 1000 && aggregate.changed > 50 && aggregate.refused > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_real_clients_send_is_read_a_byte_at_a_time),
        cmocka_unit_test(whenever_both_accept_a_mutated_hello_the_name_is_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
