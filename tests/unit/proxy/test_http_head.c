#include "proxy/wire/http_head.h"

#include "tests/unit/support/bytes.h"

#define GET  "GET / HTTP/1.1\r\nHost: a.example\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a.example\r\n"

static void assert_refused(const struct cursor *starts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct http_request request;
        SCRATCH(head);

        buffer_append_cursor(&head, starts[i]);
        buffer_append_string(&head, "\r\n\r\n");
        if (http_parse_request(buffer_view(&head), &request))
            fail_msg("accepted %s", buffer_string(&head));
    }
}

static void ambiguous_framing_is_refused(UNUSED void **state)
{
    static const struct cursor starts[] = {
        LITERAL(POST "Content-Length: 1\r\nContent-Length: 2"),
        LITERAL(POST "Content-Length: 0\r\ncontent-length: 0"),
        LITERAL(POST "Content-Length: 1, 1"),
        LITERAL(POST "Content-Length: +1"),
        LITERAL(POST "Content-Length: -1"),
        LITERAL(POST "Content-Length: 0x1"),
        LITERAL(POST "Content-Length: 1e1"),
        LITERAL(POST "Content-Length: 1 0"),
        LITERAL(POST "Content-Length:"),
        LITERAL(POST "Content-Length: 9223372036854775808"),
        LITERAL(POST "Content-Length: 18446744073709551617"),
        LITERAL(POST "Content-Length : 1"),
        LITERAL(POST "Content-Length: 0\r\nTransfer-Encoding: chunked"),
        LITERAL(POST "Transfer-Encoding: chunked\r\nContent-Length: 1"),
        LITERAL(POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
        LITERAL(POST "Transfer-Encoding: chunked, chunked"),
        LITERAL(POST "Transfer-Encoding: gzip, chunked"),
        LITERAL(POST "Transfer-Encoding: chunked, identity"),
        LITERAL(POST "Transfer-Encoding: chunked;a=b"),
        LITERAL(POST "Transfer-Encoding: identity"),
        LITERAL(POST "Transfer-Encoding: \"chunked\""),
        LITERAL(POST "Transfer-Encoding: \vchunked"),
        LITERAL(POST "Transfer-Encoding:"),
        LITERAL(POST "Transfer-Encoding:\r\n chunked"),
        LITERAL(POST "Transfer-Encoding\t: chunked"),
        LITERAL(POST " Transfer-Encoding: chunked"),
        LITERAL(POST "A: b\nTransfer-Encoding: chunked"),
        LITERAL(POST "A: b\rTransfer-Encoding: chunked"),
        LITERAL(POST "A: b\0"),
        LITERAL(POST ": b"),
        LITERAL(POST "A"),
        LITERAL("POST / HTTP/1.0\r\nTransfer-Encoding: chunked"),
        LITERAL("CONNECT a.example:443 HTTP/1.1\r\nContent-Length: 1"),
        LITERAL("CONNECT a.example:443 HTTP/1.1\r\nTransfer-Encoding: chunked"),
    };

    assert_refused(starts, ARRAY_SIZE(starts));
}

static void ambiguous_targets_and_hosts_are_refused(UNUSED void **state)
{
    static const struct cursor starts[] = {
        LITERAL(GET "Host: b.example"),
        LITERAL(GET "HOST: a.example"),
        LITERAL("GET / HTTP/1.1\r\nHost:"),
        LITERAL("GET / HTTP/1.1\r\nHost: a.example, b.example"),
        LITERAL("GET / HTTP/1.1\r\nHost: a.example@b.example"),
        LITERAL("GET / HTTP/1.1\r\nHost: a.example:65616"),
        LITERAL("GET / HTTP/1.1\r\nHost: a.example\0.b.example"),
        LITERAL("GET / HTTP/1.1\r\nHost: [a.example]"),
        LITERAL("GET / HTTP/1.1\r\nHost: 2001:db8::1:80"),
        LITERAL("GET / HTTP/1.1\r\nHost: 127.1"),
        LITERAL("GET http://a.example@b.example/ HTTP/1.1"),
        LITERAL("GET http://a.example#.b.example/ HTTP/1.1"),
        LITERAL("GET http://a.example\\.b.example/ HTTP/1.1"),
        LITERAL("GET http:///a.example HTTP/1.1"),
        LITERAL("GET a.example:80 HTTP/1.1"),
        LITERAL("GET @b.example/ HTTP/1.1"),
        LITERAL("GET * HTTP/1.1"),
        LITERAL("GET  / HTTP/1.1"),
        LITERAL("GET\t/ HTTP/1.1"),
        LITERAL("GET /a b HTTP/1.1"),
        LITERAL("GET / HTTP/1.1 "),
        LITERAL("GET / HTTP/1.10"),
        LITERAL("GET / http/1.1"),
        LITERAL("GET / HTTP/1.1\nHost: a.example"),
        LITERAL("GET /"),
        LITERAL("PRI * HTTP/2.0"),
        LITERAL("CONNECT a.example HTTP/1.1"),
        LITERAL("CONNECT / HTTP/1.1"),
        LITERAL("connect / HTTP/1.1"),
        LITERAL("\r\n\r\nGET / HTTP/1.1"),
    };

    assert_refused(starts, ARRAY_SIZE(starts));
}

static void the_origin_gets_a_head_of_our_own_making(UNUSED void **state)
{
    static const struct {
        const char *sent, *rebuilt;
    } cases[] = {
        {"\r\nGET / HTTP/1.1\r\nA:\t b \r\nhOST:A.Example.\r\n\r\n", GET "A: b\r\n\r\n"},
        {"GET http://a.example HTTP/1.1\r\nHost: b.example\r\n\r\n", GET "\r\n"},
        {"GET http://[2001:DB8::1]:81?q HTTP/1.1\r\n\r\n",
         "GET /?q HTTP/1.1\r\nHost: [2001:db8::1]:81\r\n\r\n"},
        {"OPTIONS * HTTP/1.1\r\nHost: [2001:db8::1]\r\n\r\n",
         "OPTIONS * HTTP/1.1\r\nHost: [2001:db8::1]\r\n\r\n"},
        {"OPTIONS http://a.example HTTP/1.1\r\n\r\n",
         "OPTIONS * HTTP/1.1\r\nHost: a.example\r\n\r\n"},
        {POST "Trailer: A\r\n\r\n", POST "Trailer: A\r\n\r\n"},
        {"GET http://a.example/ HTTP/1.0\r\n\r\n",
         "GET / HTTP/1.0\r\nHost: a.example\r\nConnection: close\r\n\r\n"},
        {"GET http://a.example/ HTTP/1.0\r\nProxy-Connection: Keep-Alive\r\n\r\n",
         "GET / HTTP/1.0\r\nHost: a.example\r\nConnection: keep-alive\r\n\r\n"},
        {GET "Proxy-Authorization: x\r\nTE: trailers\r\nA: b\r\nConnection: a\r\n\r\n", GET "\r\n"},
        {POST "Connection: host, content-length\r\nContent-Length: 007\r\n\r\n",
         POST "Content-Length: 7\r\n\r\n"},
        {POST "transfer-encoding: CHUNKED\r\nExpect: 100-continue\r\n\r\n",
         POST "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"},
        {GET "Connection: keep-alive, Upgrade\r\nUpgrade: h2c, WebSocket\r\n\r\n",
         GET "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"},
        {GET "Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\n\r\n", GET "\r\n"},
        {GET "Upgrade: websocket\r\n\r\n", GET "\r\n"},
        {GET "Close: a\r\n\r\n", GET "\r\n"},
        {POST "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", POST "\r\n"},
        {GET "Content-Length: 1\r\n\r\n", GET "Content-Length: 1\r\nConnection: close\r\n\r\n"},
        {"get http://a.example/ HTTP/1.1\r\nContent-Length: 1\r\n\r\n",
         "get / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 1\r\nConnection: close\r\n\r\n"},
        {POST "Transfer_Encoding: chunked\r\nContent_Length: 9\r\nA_b: c\r\n\r\n",
         POST "A_b: c\r\n\r\n"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct http_request request;
        SCRATCH(head);

        assert_true(http_parse_request(cursor_from_string(cases[i].sent), &request));
        http_rebuild_request(&request, NULL, &head);
        assert_text(buffer_view(&head), cases[i].rebuilt);
    }
}

static void the_log_gets_an_authority_and_a_path_without_its_query(UNUSED void **state)
{
    static const struct {
        const char *head, *authority, *path;
    } cases[] = {
        {"GET /a?secret HTTP/1.1\r\nHost: a.example:81\r\n\r\n", "a.example:81", "/a"},
        {"GET http://a.example?secret HTTP/1.1\r\n\r\n", "a.example", "/"},
        {"GET /a#secret HTTP/1.0\r\n\r\n", "none", "/a"},
        {"CONNECT a.example:22 HTTP/1.1\r\nHost: b.example\r\n\r\n", "a.example:22", ""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct http_authority *authority;
        struct host_text text = {"none"};
        struct http_request request;

        assert_true(http_parse_request(cursor_from_string(cases[i].head), &request));
        authority = http_request_authority(&request);
        if (authority)
            text = host_format(&authority->host, authority->port);
        assert_string_equal(text.text, cases[i].authority);
        assert_text(http_request_bare_path(&request), cases[i].path);
    }
}

static void the_limits_are_exact(UNUSED void **state)
{
    for (size_t excess = 0; excess <= 1; excess++) {
        struct http_request request;
        size_t length = 0;
        SCRATCH(large);
        SCRATCH(fields);
        SCRATCH(options);

        buffer_append_string(&large, GET "A: ");
        bytes_repeat(&large, 'a', HTTP_HEAD_MAX + excess - buffer_length(&large) - 4);
        buffer_append_string(&large, "\r\n\r\n");
        assert_int_equal(http_scan_head(buffer_view(&large), &length),
                         excess ? PARSE_INVALID : PARSE_DONE);

        buffer_append_string(&fields, GET);
        for (size_t i = 1; i < HTTP_FIELDS_MAX + excess; i++)
            buffer_append_string(&fields, "A: b\r\n");
        buffer_append_string(&fields, "\r\n");
        assert_int_equal(http_parse_request(buffer_view(&fields), &request), !excess);

        buffer_append_string(&options, GET);
        for (size_t i = 0; i < HTTP_OPTIONS_MAX + excess; i++)
            buffer_append_string(&options, "Connection: a\r\n");
        buffer_append_string(&options, "\r\n");
        assert_int_equal(http_parse_request(buffer_view(&options), &request), !excess);
    }
}

static void other_protocols_are_told_from_http_by_their_first_bytes(UNUSED void **state)
{
    static const struct {
        const char *start;
        enum parse result;
    } cases[] = {
        {"", PARSE_MORE},           {"GET", PARSE_MORE},
        {"GET ", PARSE_DONE},       {"M-SEARCH *", PARSE_DONE},
        {"SSH-2.0", PARSE_INVALID}, {"\x16\3", PARSE_INVALID},
        {" GET", PARSE_INVALID},    {"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", PARSE_INVALID},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (http_sniff(cursor_from_string(cases[i].start)) != cases[i].result)
            fail_msg("%s", cases[i].start);
}

static void a_response_of_unclear_length_ends_with_the_connection(UNUSED void **state)
{
#define OK "HTTP/1.1 200 OK\r\n"
    static const struct {
        const char *head;
        enum http_body_state body;
        bool keeps_alive;
    } cases[] = {
        {OK "Content-Length: 5\r\n\r\n", BODY_COUNTED, true},
        {"\r\nHTTP/1.1 200\ncontent-length:0\n\n", BODY_DONE, true},
        {OK "Transfer-Encoding: chunked\r\n\r\n", BODY_CHUNK_SIZE, true},
        {OK "Content-Length: 5\r\nConnection: a, Close\r\n\r\n", BODY_COUNTED, false},
        {"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\n", BODY_COUNTED, false},
        {"HTTP/1.0 200\r\nContent-Length: 5\r\nConnection: keep-alive\r\n\r\n", BODY_COUNTED, true},
        {"HTTP/1.1 100 Continue\r\n\r\n", BODY_DONE, true},
        {"HTTP/1.1 204 No Content\r\n\r\n", BODY_DONE, true},
        {"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", BODY_DONE, true},
        {OK "\r\n", BODY_UNTIL_CLOSE, false},
        {OK "Content-Length: x\r\n\r\n", BODY_UNTIL_CLOSE, false},
        {OK "Content-Length: 5\r\nContent-Length: 6\r\n\r\n", BODY_UNTIL_CLOSE, false},
        {OK "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n", BODY_CHUNK_SIZE, false},
        {OK "Content-Length: 5\r\nContent-Length: 5\r\n\r\n", BODY_COUNTED, true},
        {OK "Content-Length: 5\r\nTransfer-Encoding: identity\r\n\r\n", BODY_COUNTED, true},
        {OK "Transfer-Encoding: gzip\r\n\r\n", BODY_UNTIL_CLOSE, false},
    };
    struct http_response response;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cursor head = cursor_from_string(cases[i].head);

        if (!http_parse_response(head, false, &response) || response.body.state != cases[i].body ||
            response.keeps_alive != cases[i].keeps_alive)
            fail_msg("%s", cases[i].head);
        assert_true(http_parse_response(head, true, &response));
        assert_int_equal(response.body.state, BODY_DONE);
    }
    assert_false(http_parse_response(BYTES("HTTP/1.1 99\r\n\r\n"), false, &response));
    assert_false(http_parse_response(BYTES("SSH-2.0\r\n\r\n"), false, &response));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ambiguous_framing_is_refused),
        cmocka_unit_test(ambiguous_targets_and_hosts_are_refused),
        cmocka_unit_test(the_origin_gets_a_head_of_our_own_making),
        cmocka_unit_test(the_log_gets_an_authority_and_a_path_without_its_query),
        cmocka_unit_test(the_limits_are_exact),
        cmocka_unit_test(other_protocols_are_told_from_http_by_their_first_bytes),
        cmocka_unit_test(a_response_of_unclear_length_ends_with_the_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
