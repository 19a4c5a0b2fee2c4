#include "proxy/request_check.h"

#include "policies/path.h"
#include "proxy/exchange.h"

enum {
    QUOTED_PATH_MAX = 120
};

/* Frameworks let these stand in for the method, path and host that we checked. */
static const char *const method_overrides[] = {"x-http-method", "x-http-method-override",
                                               "x-method-override", NULL};
static const char *const path_overrides[] = {"x-original-url", "x-rewrite-url", NULL};
static const char *const host_overrides[] = {"forwarded", "x-forwarded-host", "x-host", NULL};

struct credentials request_credentials(const struct session *session)
{
    return (struct credentials){&session->proxy->enforcer->policy->secrets, &session->host,
                                session->port, buffer_view(&session->proxy->keys.items)};
}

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

/* Returns what to say of a request that no rule with methods or paths could take. */
static const char *check_form(struct exchange *exchange, struct decision *decision)
{
    const struct http_request *request = &exchange->request;

    if (decision->has_paths && (find_field(request, path_overrides) || !normalise(exchange))) {
        decision->reason = REASON_PATH;
        return "has a path that servers could read in different ways";
    }
    if (decision->has_methods &&
        (find_field(request, method_overrides) || http_request_has_parameter(request, "_method"))) {
        decision->reason = REASON_METHOD;
        return "asks to be taken for another method";
    }
    if (decision->has_methods && request->body.state != BODY_DONE &&
        http_request_is_fetch(request)) {
        decision->reason = REASON_METHOD;
        return "has a body, which makes it an upload";
    }
    return NULL;
}

/* Returns what to say of the request, if it is refused. */
static const char *check_rules(struct exchange *exchange, struct decision *decision,
                               const char **remedy)
{
    const struct http_request *request = &exchange->request;
    const char *fault = check_form(exchange, decision);

    if (fault) {
        *remedy = "";
        return fault;
    }
    *decision = policy_decide_request(decision, request->method, http_request_bare_path(request));
    if (decision->reason == REASON_METHOD)
        return "has a method that its rules do not list";
    return decision->reason ? "has a path that its rules do not list" : NULL;
}

static struct buffer *begin_why(struct exchange *exchange)
{
    struct cursor path = http_request_bare_path(&exchange->request);

    buffer_truncate(&exchange->why, 0);
    buffer_printf(&exchange->why, "%.*s ", CURSOR_PRINT(exchange->request.method));
    buffer_append_printable(&exchange->why, cursor_take_up_to(&path, QUOTED_PATH_MAX));
    buffer_append_string(&exchange->why, cursor_at_end(&path) ? " " : "... ");
    return &exchange->why;
}

static void check_credentials(struct session *session, struct verdict *verdict)
{
    struct credentials credentials = request_credentials(session);
    struct exchange *exchange = session->exchange;
    const char *field = credentials_find_foreign_field(&credentials, &exchange->request);
    const char *parameter = credentials_find_parameter(&exchange->request);
    const char *override = find_field(&exchange->request, host_overrides);

    if (field || parameter) {
        verdict->decision.reason = REASON_FOREIGN_CREDENTIAL;
        buffer_printf(begin_why(exchange), "has a credential in %s%s",
                      field ? "" : "its URL, in the parameter ", field ?: parameter);
    } else if (override) {
        verdict->decision.reason = REASON_NAME_MISMATCH;
        buffer_printf(begin_why(exchange),
                      "has the field %s, which could send a secret on to another host", override);
    } else if (cursor_equals_caseless(exchange->request.method, "TRACE") ||
               cursor_equals_caseless(exchange->request.method, "TRACK")) {
        verdict->decision.reason = REASON_METHOD;
        verdict->remedy = "";
        buffer_append_string(begin_why(exchange), "would have the server send a secret back");
    }
}

void request_check(struct session *session, struct verdict *verdict)
{
    const struct policy *policy = session->proxy->enforcer->policy;
    struct exchange *exchange = session->exchange;
    struct decision narrowed = verdict->decision;
    const char *fault = NULL;

    if (!narrowed.inspects)
        return;
    if (narrowed.has_methods || narrowed.has_paths)
        fault = check_rules(exchange, &narrowed, &verdict->remedy);
    if (fault)
        buffer_append_string(begin_why(exchange), fault);
    if (fault && policy->mode == MODE_OBSERVE)
        verdict->decision.would_deny = narrowed.reason;
    else
        verdict->decision = narrowed;
    exchange->has_secret = policy_has_secret(policy, &session->host, session->port);
    if (exchange->has_secret && !verdict->decision.reason)
        check_credentials(session, verdict);
    if (fault || verdict->decision.reason)
        verdict->why = buffer_string(&exchange->why);
}

void request_check_trailers(struct session *session, struct verdict *verdict)
{
    struct credentials credentials = request_credentials(session);
    struct exchange *exchange = session->exchange;
    struct http_request trailers = {.fields = buffer_view(&exchange->trailers)};
    struct decision *decision = &verdict->decision;
    bool observes = session->proxy->enforcer->policy->mode == MODE_OBSERVE;
    enum reason *by_rules = observes ? &decision->would_deny : &decision->reason;
    const char *field;

    if (exchange->has_secret && (field = credentials_find_foreign_field(&credentials, &trailers)))
        decision->reason = REASON_FOREIGN_CREDENTIAL;
    else if (exchange->has_secret && (field = find_field(&trailers, host_overrides)))
        decision->reason = REASON_NAME_MISMATCH;
    else if (decision->has_paths && (field = find_field(&trailers, path_overrides)))
        *by_rules = REASON_PATH;
    else if (decision->has_methods && (field = find_field(&trailers, method_overrides)))
        *by_rules = REASON_METHOD;
    else
        return;
    buffer_truncate(&exchange->why, 0);
    buffer_printf(&exchange->why, "its request has %s among its trailers", field);
    verdict->why = buffer_string(&exchange->why);
    verdict->remedy = "";
}
