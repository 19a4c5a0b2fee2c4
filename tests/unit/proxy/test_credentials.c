#include "policies/load/load.h"
#include "proxy/auth/credentials.h"

#include "base/base64.h"
#include "proxy/auth/keyring.h"
#include "tests/unit/support/bytes.h"

#define TOKEN   "fwctl-placeholder-TOKEN"
#define KEY     "fwctl-placeholder-KEY"
#define FOREIGN "someone-elses-key-0123456789"

static const char policy_text[] = "secrets:\n"
                                  "  - {env: TOKEN, hosts: [a.example]}\n"
                                  "  - {env: KEY, hosts: [a.example], header: x-own}\n"
                                  "  - {env: FAR, hosts: [b.example]}\n";

struct fixture {
    struct policy *policy;
    struct host host;
    struct buffer keyring;
    struct credentials credentials;
};

/* A header field. If it has a `pair`, its value goes on with that in base64. */
struct field {
    const char *name, *value, *pair;
};

static void add_secret(struct buffer *keyring, const char *name, const char *value)
{
    buffer_append_u8(keyring, KEY_SECRET);
    buffer_append_u16(keyring, (uint16_t)strlen(name));
    buffer_append_string(keyring, name);
    buffer_append_u32(keyring, (uint32_t)strlen(value));
    buffer_append_string(keyring, value);
}

static int set_up(void **state)
{
    static struct fixture fixture;
    struct error error;

    fixture.policy = policy_parse(cursor_from_string(policy_text), &error);
    if (!fixture.policy || !host_parse(BYTES("a.example"), &fixture.host))
        return -1;
    fixture.keyring = buffer_make(4096);
    add_secret(&fixture.keyring, "TOKEN", "real-token");
    add_secret(&fixture.keyring, "KEY", "real-key");
    add_secret(&fixture.keyring, "FAR", "real-far");
    fixture.credentials = (struct credentials){&fixture.policy->secrets, &fixture.host, 443,
                                               buffer_view(&fixture.keyring)};
    *state = &fixture;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;

    policy_free(fixture->policy);
    buffer_free(&fixture->keyring);
    return 0;
}

static void append_value(const char *value, const char *pair, struct buffer *out)
{
    buffer_append_string(out, value);
    if (pair)
        base64_encode(cursor_from_string(pair), BASE64_STANDARD, out);
}

static const char *find_foreign(const struct fixture *fixture, const char *target,
                                const struct field *field)
{
    struct http_request request;
    const char *place;
    SCRATCH(head);

    buffer_printf(&head, "GET %s HTTP/1.1\r\nHost: a.example\r\n%s: ", target, field->name);
    append_value(field->value, field->pair, &head);
    buffer_append_string(&head, "\r\n\r\n");
    assert_true(http_parse_request(buffer_view(&head), &request));
    place = credentials_find_foreign_field(&fixture->credentials, &request);
    return (place ?: credentials_find_parameter(&request)) ?: "";
}

static void a_placeholder_is_replaced_in_its_own_header_for_its_own_host(void **state)
{
    static const struct {
        struct field field;
        const char *value, *pair;
    } rows[] = {
        {{"authorization", TOKEN, NULL}, "real-token", NULL},
        {{"Authorization", "Bearer " TOKEN, NULL}, "Bearer real-token", NULL},
        {{"authorization", "token " TOKEN, NULL}, "token real-token", NULL},
        {{"authorization", "Basic ", "git:" TOKEN}, "Basic ", "git:real-token"},
        {{"authorization", "basic ", TOKEN ":"}, "basic ", "real-token:"},
        {{"X-Own", KEY, NULL}, "real-key", NULL},
        {{"x-own", TOKEN, NULL}, TOKEN, NULL},
        {{"x-echo", TOKEN, NULL}, TOKEN, NULL},
        {{"authorization", TOKEN "x", NULL}, TOKEN "x", NULL},
        {{"authorization", "fwctl-placeholder-FAR", NULL}, "fwctl-placeholder-FAR", NULL},
    };
    const struct fixture *fixture = *state;

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        SCRATCH(given);
        SCRATCH(expected);
        SCRATCH(written);

        append_value(rows[i].field.value, rows[i].field.pair, &given);
        append_value(rows[i].value, rows[i].pair, &expected);
        credentials_write_value(&fixture->credentials, cursor_from_string(rows[i].field.name),
                                buffer_view(&given), &written);
        assert_bytes(buffer_view(&written), buffer_view(&expected));
    }
}

static void any_other_credential_in_a_field_is_foreign(void **state)
{
    static const struct {
        struct field field;
        const char *place;
    } rows[] = {
        {{"authorization", "Bearer " TOKEN, NULL}, ""},
        {{"authorization", "", NULL}, ""},
        {{"authorization", "Basic ", "someone.else@corp.example:" TOKEN}, ""},
        {{"x-own", KEY, NULL}, ""},
        {{"accept", FOREIGN, NULL}, ""},
        {{"authorization", "Bearer " FOREIGN, NULL}, "authorization"},
        {{"authorization", "Bearer " TOKEN ", " FOREIGN, NULL}, "authorization"},
        {{"authorization", "abcdefghijklmnopqrstuvwxyz " TOKEN, NULL}, "authorization"},
        {{"authorization", "Bearer fwctl-placeholder-FAR", NULL}, "authorization"},
        {{"authorization", "Basic ", FOREIGN ":" TOKEN}, "authorization"},
        {{"authorization", "Basic ", TOKEN ":" FOREIGN}, "authorization"},
        {{"authorization", "Basic ", TOKEN}, "authorization"},
        {{"authorization", "Basic !", NULL}, "authorization"},
        {{"X_API_KEY", FOREIGN, NULL}, "x-api-key"},
        {{"x-own", FOREIGN, NULL}, "x-own"},
        {{"cookie", "session=1", NULL}, "cookie"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (strcmp(find_foreign(*state, "/", &rows[i].field), rows[i].place) != 0)
            fail_msg("row %zu", i);
}

static void any_credential_in_the_query_is_foreign(void **state)
{
    static const struct field field = {"authorization", TOKEN, NULL};

    assert_string_equal(find_foreign(*state, "/key?monkey=1&q=key", &field), "");
    assert_string_equal(find_foreign(*state, "/?key=1", &field), "key");
    assert_string_equal(find_foreign(*state, "/?page=2&access%5Ftoken=1", &field), "access_token");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_placeholder_is_replaced_in_its_own_header_for_its_own_host),
        cmocka_unit_test(any_other_credential_in_a_field_is_foreign),
        cmocka_unit_test(any_credential_in_the_query_is_foreign),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
