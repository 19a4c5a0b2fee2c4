/* What holds for every request head, tried on generated ones and on mutations of them. */
#include "proxy/wire/http_head.h"

#include "tests/unit/support/bytes.h"

static void make_request(struct buffer *head, struct random *random)
{
    static const char *const methods[] = {"GET", "GET", "HEAD", "POST", "PUT", "M-SEARCH"};
    static const char *const targets[] = {"/",
                                          "/a/b?c=d",
                                          "//b.example/",
                                          "/\xc3\xa9#f",
                                          "http://B.example",
                                          "http://b.example.:81?q",
                                          "http://[2001:db8::1]/",
                                          "http://192.0.2.1/"};
    static const char *const fields[] = {"Accept: */*",
                                         "X-Host:b.example",
                                         "Empty:",
                                         "TE: trailers",
                                         "Cookie:\t a=\xff ",
                                         "Connection: close",
                                         "Connection: keep-alive, accept",
                                         "Connection: Upgrade\r\nUpgrade: websocket",
                                         "Connection: host, content-length",
                                         "Expect: 100-continue",
                                         "Proxy-Authorization: x",
                                         "Content-Lengti: 3",
                                         "Hosu: c.example"};
    static const char *const framings[] = {"", "", "Content-Length: 0\r\n",
                                           "content-length: 012\r\n",
                                           "Transfer-Encoding: Chunked\r\n"};
    size_t minor = random_below(random, 4) > 0;

    buffer_printf(head, "%s ", RANDOM_ITEM(random, methods));
    buffer_printf(head, "%s HTTP/1.%zu\r\n", RANDOM_ITEM(random, targets), minor);
    buffer_append_string(head, framings[random_below(random, ARRAY_SIZE(framings) - !minor)]);
    for (size_t left = random_below(random, 5); left > 0; left--)
        buffer_printf(head, "%s\r\n", RANDOM_ITEM(random, fields));
    buffer_append_string(head, "Host: ");
    bytes_random_name(head, random);
    buffer_append_string(head, random_below(random, 4) ? "\r\n\r\n" : ":8080\r\n\r\n");
}

/* As the most lenient of servers would count them: after either line end, in any case. */
static size_t count_fields(struct cursor head, const char *name)
{
    size_t count = 0;
    uint8_t byte;

    while (cursor_take_u8(&head, &byte)) {
        struct cursor line = head;

        if ((byte == '\n' || byte == '\r') && cursor_skip_prefix_caseless(&line, name)) {
            line = cursor_trim(line);
            count += cursor_skip_prefix(&line, ":");
        }
    }
    return count;
}

static void assert_same_request(const struct http_request *sent, const struct http_request *again)
{
    const struct http_authority *authority = http_request_authority(sent);

    assert_bytes(again->method, sent->method);
    assert_bytes(http_request_bare_path(again), http_request_bare_path(sent));
    assert_int_equal(again->form, FORM_ORIGIN);
    assert_int_equal(again->minor_version, sent->minor_version);
    assert_true(host_equal(&again->host.host, &authority->host));
    assert_int_equal(again->host.port, authority->port);
    assert_int_equal(again->body.state, sent->body.state);
    assert_int_equal(again->body.remaining, sent->body.remaining);
    assert_int_equal(again->wants_websocket, sent->wants_websocket);
    assert_true(again->keeps_alive == sent->keeps_alive || sent->wants_websocket);
}

/* False if the head is not one that would be passed on. */
static bool check_rebuilding(struct cursor head)
{
    AUTO_FREE void *copy = bytes_copy(head);
    struct http_request sent, again;
    size_t length = 0;
    SCRATCH(rebuilt);
    SCRATCH(twice);

    if (!http_parse_request(cursor_make(copy, head.length), &sent) || sent.form == FORM_AUTHORITY ||
        !http_request_authority(&sent))
        return false;
    http_rebuild_request(&sent, NULL, &rebuilt);
    head = buffer_view(&rebuilt);
    assert_int_equal(http_scan_head(head, &length), PARSE_DONE);
    assert_int_equal(length, head.length);
    assert_int_equal(count_fields(head, "host"), 1);
    assert_int_equal(count_fields(head, "content-length"), sent.has_length);
    assert_int_equal(count_fields(head, "transfer-encoding"), http_body_is_chunked(&sent.body));
    assert_false(sent.has_length && http_body_is_chunked(&sent.body));
    assert_int_equal(count_fields(head, "proxy-authorization"), 0);
    assert_true(http_parse_request(head, &again));
    assert_same_request(&sent, &again);
    http_rebuild_request(&again, NULL, &twice);
    assert_bytes(buffer_view(&twice), head);
    return true;
}

static void a_rebuilt_head_is_the_same_request_with_one_host_and_one_framing(UNUSED void **state)
{
    struct random random = {3};
    size_t accepted = 0, refused = 0;

    for (int round = 0; round < 4000; round++) {
        SCRATCH(head);

        make_request(&head, &random);
        assert_true(check_rebuilding(buffer_view(&head)));
        for (int step = 0; step < 3; step++) {
            bytes_mutate(&head, &random);
            if (check_rebuilding(buffer_view(&head)))
                accepted++;
            else
                refused++;
        }
    }
    assert_true(accepted > 1000 && refused > 1000);
}

static void a_head_ends_in_the_same_place_wherever_it_is_split(UNUSED void **state)
{
    struct random random = {4};

    for (int round = 0; round < 400; round++) {
        size_t end = 0, generated, trickled = 0;
        SCRATCH(input);

        make_request(&input, &random);
        generated = buffer_length(&input);
        if (round % 2)
            bytes_mutate(&input, &random);
        make_request(&input, &random);
        assert_int_equal(http_scan_head(buffer_view(&input), &end), PARSE_DONE);
        assert_true(round % 2 || end == generated);
        for (size_t split = 0; split < end; split++) {
            struct cursor first = cursor_make(input.storage, split);
            size_t length = 0;

            assert_int_equal(http_scan_head(first, &trickled), PARSE_MORE);
            assert_int_equal(http_scan_head(first, &length), PARSE_MORE);
            assert_int_equal(http_scan_head(buffer_view(&input), &length), PARSE_DONE);
            assert_int_equal(length, end);
        }
        assert_int_equal(http_scan_head(buffer_view(&input), &trickled), PARSE_DONE);
        assert_int_equal(trickled, end);
    }
}

static void a_mutated_response_keeps_the_connection_only_if_its_end_is_known(UNUSED void **state)
{
    struct random random = {5};
    size_t accepted = 0;

    for (int round = 0; round < 5000; round++) {
        struct http_response response;
        AUTO_FREE void *copy = NULL;
        SCRATCH(head);

        buffer_printf(&head, "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n%s\r\n\r\n",
                      round % 2 ? "Content-Length: 10" : "Transfer-Encoding: chunked");
        bytes_mutate(&head, &random);
        copy = bytes_copy(buffer_view(&head));
        if (!http_parse_response(cursor_make(copy, buffer_length(&head)), false, &response))
            continue;
        assert_in_range(response.status, 100, 999);
        assert_false(response.keeps_alive && response.body.state == BODY_UNTIL_CLOSE);
        accepted++;
    }
    assert_true(accepted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rebuilt_head_is_the_same_request_with_one_host_and_one_framing),
        cmocka_unit_test(a_head_ends_in_the_same_place_wherever_it_is_split),
        cmocka_unit_test(a_mutated_response_keeps_the_connection_only_if_its_end_is_known),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
