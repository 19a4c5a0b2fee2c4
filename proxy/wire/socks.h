/* What a SOCKS5 client sends (RFC 1928, and RFC 1929 for passwords). Each takes it from `input`. */
#pragma once

#include "base/host.h"

enum {
    SOCKS_VERSION = 5,
    SOCKS_LOGIN_VERSION = 1,
    SOCKS_CONNECT = 1,
};

enum socks_method {
    SOCKS_METHOD_NONE = 0,
    SOCKS_METHOD_PASSWORD = 2,
    SOCKS_METHOD_REFUSED = 0xff,
};

struct socks_request {
    uint8_t command;
    struct host host;
    uint16_t port;
};

enum parse socks_take_greeting(struct cursor *input, struct cursor *methods);
enum parse socks_take_login(struct cursor *input, struct cursor *user, struct cursor *password);
enum parse socks_take_request(struct cursor *input, struct socks_request *request);
