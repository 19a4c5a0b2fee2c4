/* What a SOCKS5 client sends: no part of a message is taken for the whole. */
#include "proxy/wire/socks.h"
#include "tests/fuzz/support/fuzz.h"

static enum parse take_greeting(struct cursor *input)
{
    struct cursor start = *input, methods;
    enum parse result = socks_take_greeting(input, &methods);

    assert(result != PARSE_DONE || start.length - input->length == 2 + methods.length);
    return result;
}

static enum parse take_login(struct cursor *input)
{
    struct cursor start = *input, user, password;
    enum parse result = socks_take_login(input, &user, &password);

    assert(result != PARSE_DONE ||
           start.length - input->length == 3 + user.length + password.length);
    return result;
}

static enum parse take_request(struct cursor *input)
{
    struct socks_request request;
    enum parse result = socks_take_request(input, &request);
    struct host again;

    if (result == PARSE_DONE) {
        assert(request.command != SOCKS_CONNECT || request.port != 0);
        assert(host_parse(cursor_from_string(host_format(&request.host, 0).text), &again));
        assert(host_equal(&request.host, &again));
    }
    return result;
}

/* Once a prefix has a verdict, every longer one has the same. */
static void check(enum parse (*take)(struct cursor *input), struct cursor input)
{
    struct cursor rest = input;
    enum parse whole = take(&rest), result = PARSE_MORE;
    size_t length = 0;

    while (result == PARSE_MORE && length < input.length)
        result = take(&(struct cursor){input.data, ++length});
    assert(result == whole);
    assert(whole != PARSE_DONE || length == input.length - rest.length);
}

void fuzz(struct cursor input)
{
    check(take_greeting, input);
    check(take_login, input);
    check(take_request, input);
}
