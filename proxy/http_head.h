/*
 * HTTP/1.1 heads (RFC 9112). A request decides where bytes go, so anything that two readers could
 * take differently is refused. A response only tells us where it ends, so it is read leniently.
 */
#pragma once

#include "base/buffer.h"
#include "base/host.h"
#include "proxy/http_body.h"

enum {
    HTTP_HEAD_MAX = 64 * 1024,
    HTTP_FIELDS_MAX = 256,
    HTTP_OPTIONS_MAX = 16
};

enum http_form {
    FORM_ORIGIN,    /* GET /path */
    FORM_ABSOLUTE,  /* GET http://host/path */
    FORM_AUTHORITY, /* CONNECT host:port */
};

struct http_authority {
    bool is_given;
    struct host host;
    uint16_t port; /* 0 if it has none */
};

/* Its cursors point into the bytes that were parsed. */
struct http_request {
    struct cursor method;
    enum http_form form;
    struct cursor scheme;         /* FORM_ABSOLUTE */
    struct http_authority target; /* FORM_ABSOLUTE and FORM_AUTHORITY */
    struct cursor path;           /* with its query */
    unsigned minor_version;
    struct http_authority host;
    struct cursor fields;
    struct cursor options[HTTP_OPTIONS_MAX]; /* what Connection lists */
    size_t option_count;
    struct http_body body;
    bool has_length;
    bool keeps_alive;
    bool expects_continue;
    bool wants_websocket;
};

struct http_response {
    unsigned status;
    struct http_body body;
    bool keeps_alive;
};

/* Whether `input` begins as a request does: with a method and a space. */
enum parse http_sniff(struct cursor input);

/*
 * Looks for the empty line that ends a head. `*length` starts at 0 and keeps the place between
 * calls; on PARSE_DONE it is the head's length.
 */
enum parse http_scan_head(struct cursor input, size_t *length);

/* On failure, `method` and `path` are set if the first line could be read, and else empty. */
bool http_parse_request(struct cursor head, struct http_request *request);

bool http_parse_response(struct cursor head, bool answers_head, struct http_response *response);

/*
 * Writes the head that the origin gets: in origin form, with the checked host, framing of our own,
 * and no field that was meant for a proxy.
 */
void http_rebuild_request(const struct http_request *request, struct buffer *head);

/* The authority that a request is for, or NULL if it names none. */
const struct http_authority *http_request_authority(const struct http_request *request);

/* The path without its query, which may hold secrets. */
struct cursor http_request_bare_path(const struct http_request *request);
