#include "proxy/attempt.h"

#include "policies/path.h"
#include "proxy/exchange.h"
#include "proxy/identity.h"

/* Frameworks let these stand in for the method, path and host that we checked. */
static const char *const method_overrides[] = {"x-http-method", "x-http-method-override",
                                               "x-method-override", NULL};
static const char *const path_overrides[] = {"x-original-url", "x-rewrite-url", NULL};
static const char *const host_overrides[] = {"forwarded", "x-forwarded-host", "x-host", NULL};

static const char *find_field(const struct http_request *request, const char *const *wanted)
{
    struct cursor fields = request->fields, name, value;

    while (http_take_field(&fields, &name, &value))
        for (size_t i = 0; wanted[i]; i++)
            if (http_name_is(name, wanted[i]))
                return wanted[i];
    return NULL;
}

static bool normalise(struct exchange *exchange)
{
    AUTO_BUFFER struct buffer target = buffer_make(3 * (size_t)HTTP_HEAD_MAX);
    struct cursor query = http_request_query(&exchange->request);
    struct buffer old = exchange->target;

    if (cursor_equals(exchange->request.path, "*"))
        return true;
    if (cursor_contains(exchange->request.path, '#') ||
        !path_normalise(http_request_bare_path(&exchange->request), &target))
        return false;
    buffer_append_cursor(&target, query);
    if (target.failed)
        return false;
    exchange->request.path = buffer_view(&target);
    exchange->target = target;
    target = old;
    return true;
}

static void read_fields(const struct session *session, const struct http_request *request,
                        const struct decision *decision, bool has_secret,
                        struct request_facts *facts)
{
    struct credentials credentials = exchange_credentials(session);

    if (decision->has_paths)
        facts->path_override = find_field(request, path_overrides);
    if (decision->has_methods)
        facts->method_override = find_field(request, method_overrides);
    if (has_secret) {
        facts->host_override = find_field(request, host_overrides);
        facts->credential_field = credentials_find_foreign_field(&credentials, request);
    }
}

/* Where rules list paths, the origin gets the path in the form that was checked. */
static void read_head(void *context, const struct decision *decision, bool has_secret,
                      struct request_facts *facts)
{
    struct session *session = context;
    struct exchange *exchange = session->exchange;
    const struct http_request *request = &exchange->request;

    exchange->has_secret = has_secret;
    read_fields(session, request, decision, has_secret, facts);
    facts->is_path_ambiguous = decision->has_paths && !facts->path_override && !normalise(exchange);
    if (decision->has_methods && http_request_has_parameter(request, "_method"))
        facts->method_override = "_method";
    if (has_secret)
        facts->credential_parameter = credentials_find_parameter(request);
    facts->method = request->method;
    facts->path = http_request_bare_path(request);
    facts->has_body = request->body.state != BODY_DONE;
}

static void read_trailers(void *context, const struct decision *decision, bool has_secret,
                          struct request_facts *facts)
{
    struct session *session = context;
    struct http_request trailers = {.fields = buffer_view(&session->exchange->trailers)};

    facts->is_trailers = true;
    read_fields(session, &trailers, decision, has_secret, facts);
}

struct attempt attempt_describe(struct session *session, enum attempt_kind kind)
{
    const struct exchange *exchange = session->exchange;
    bool has_request = exchange && !exchange->is_under_way;

    return (struct attempt){
        .kind = kind,
        .host = &session->host,
        .port = session->port,
        .waiter = &session->waiter,
        .client = session->who,
        .token_fault = identity_fault(session, session->state == SESSION_ADMIT),
        .source = identity_source(session),
        .is_approved = session->is_approved,
        .has_spoken = !session_awaits_tunnel(session),
        .protocol = session->protocol,
        .is_decrypted = session->is_inspected,
        .address =
            session->has_origin_address && !session->parent_id ? &session->origin_address : NULL,
        .read_request = has_request ? read_head : NULL,
        .context = session,
        .upload_length =
            has_request && exchange->request.has_length ? exchange->request.body.remaining : 0,
    };
}

struct verdict attempt_judge_trailers(struct session *session, struct findings *found)
{
    struct attempt attempt = attempt_describe(session, ATTEMPT_PREVIEW);

    attempt.read_request = read_trailers;
    return enforcer_decide(session->proxy->enforcer, &attempt, found);
}
