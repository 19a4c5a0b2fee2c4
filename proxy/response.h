/* The way back of a request.h exchange. */
#pragma once

#include "base/error.h"
#include "base/waiter.h"
#include "proxy/auth/screen.h"
#include "proxy/progress.h"
#include "proxy/wire/http_head.h"

struct request;

/* Zeroed has not begun. */
struct response {
    bool is_reused; /* the upstream connection has carried a request before */
    bool was_continued;
    size_t scanned;
    uint64_t received_before;
    struct http_response head;

    struct redactor redactor;
    struct screen *screen;   /* in front of that, if the body is compressed; or NULL */
    struct buffer renewable; /* each command's secret that was sent: name, NUL, value, NUL */
    struct waiter waiter;    /* for the next keyring */
    struct event timer;      /* for a held 401, and then for a held word */
    bool has_timer;
    bool has_expired;
};

enum request_result {
    REQUEST_WAIT,
    REQUEST_YIELD,    /* there is more to do, after other connections have had a turn */
    REQUEST_NEXT,     /* read the client's next request, which may be this one again */
    REQUEST_UPGRADED, /* what follows is WebSocket */
    REQUEST_LAST,     /* the upstream connection has been closed, and the client's should be */
    REQUEST_DENIED,   /* for its body; see request_denial */
    REQUEST_FAILED,   /* for `error`, with no response yet */
    REQUEST_BROKEN,   /* for `error`, in mid-stream */
};

static inline enum request_result end_with(enum request_result result, struct error *error,
                                           const char *why)
{
    error_set(error, "%s", why);
    return result;
}

/* Just before the request's head is rebuilt with `rewrite`. */
void response_expect(struct request *request, struct http_rewrite *rewrite);

/* `sending` is how far the request has got. */
enum request_result response_step(struct request *request, enum progress sending,
                                  struct error *error);

void response_free(struct response *response);
