/*
 * HTTP/1.1 heads (RFC 9112). A request decides where bytes go, so anything that two readers could
 * take differently is refused. A response only tells us where it ends, so it is read leniently.
 */
#pragma once

#include "base/buffer.h"
#include "base/host.h"
#include "proxy/wire/http_body.h"
#include "proxy/wire/http_field.h"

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
    struct cursor text;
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
    struct cursor proxy_authorization;
    struct http_body body;
    bool has_length;
    bool keeps_alive;
    bool expects_continue;
    bool wants_websocket;
    bool takes_trailers;
    bool announces_trailers;
};

struct http_response {
    unsigned status;
    struct cursor fields;
    struct http_body body;
    bool keeps_alive;
    bool is_unclear; /* its framing fields disagree, or name a coding that we do not know */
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

/* Zeroed changes nothing. */
struct http_rewrite {
    /* Appends the value that a field is to have. */
    void (*write_value)(const void *context, struct cursor name, struct cursor value,
                        struct buffer *head);
    const void *context;

    bool keeps_te; /* "TE: trailers", which gRPC servers insist on */

    bool wants_identity; /* whatever codings the client accepts */

    bool is_chunked; /* though the request has a length */

    /* For a parent proxy: the request has a whole URL with this port, and these lines more. */
    uint16_t url_port;
    struct cursor lines;
};

/*
 * Writes the head that the origin gets: in origin form, with the checked host, framing of our own,
 * and no field that was meant for a proxy. `rewrite` may be NULL.
 */
void http_rebuild_request(const struct http_request *request, const struct http_rewrite *rewrite,
                          struct buffer *head);

/* Appends the trailer fields that the origin gets. False if one is malformed. */
bool http_rebuild_trailers(struct cursor fields, struct buffer *out);

/* For a request whose chunks turned out to be none. */
void http_request_drop_body(struct http_request *request);

/* Whether it is a GET or a HEAD, in any case. */
bool http_request_is_fetch(const struct http_request *request);

/* The authority that a request is for, or NULL if it names none. */
const struct http_authority *http_request_authority(const struct http_request *request);

/* The path without its query, which may hold secrets. */
struct cursor http_request_bare_path(const struct http_request *request);

/* What follows the bare path, from its "?" on. */
struct cursor http_request_query(const struct http_request *request);

/* Whether the URL gives a value to `name`, in any spelling that a server might decode to that. */
bool http_request_has_parameter(const struct http_request *request, const char *name);
