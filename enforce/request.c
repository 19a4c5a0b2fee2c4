/* The checks of one HTTP request: its method and path, git's rules, and what guards a secret. */
#include <stdio.h>

#include "enforce/inquiry.h"
#include "enforce/push.h"

enum {
    QUOTED_PATH_MAX = 120
};

/* "METHOD PATH WHAT FIELD", or for trailers only the field. */
static bool deny_request(struct inquiry *inquiry, const struct request_facts *request,
                         enum reason reason, const char *what, const char *field,
                         const char *remedy)
{
    AUTO_BUFFER struct buffer words = buffer_make(DENIAL_TEXT_MAX - 1);
    struct cursor path = request->path;

    if (request->is_trailers) {
        buffer_printf(&words, "its request has %s among its trailers", field);
        remedy = "";
    } else {
        buffer_printf(&words, "%.*s ", CURSOR_PRINT(request->method));
        buffer_append_printable(&words, cursor_take_up_to(&path, QUOTED_PATH_MAX));
        buffer_printf(&words, "%s %s", cursor_at_end(&path) ? "" : "...", what);
    }
    snprintf(inquiry->found->why, sizeof(inquiry->found->why), "%s", buffer_string(&words));
    return deny(inquiry, reason, inquiry->found->why, remedy);
}

/* For a host with a rule for git. A push is judged once its commands have been read. */
static bool check_git(struct inquiry *inquiry, const struct request_facts *request)
{
    struct git_request git = git_request_parse(request->method, request->path, request->query);
    struct verdict *verdict = &inquiry->verdict;
    enum reason reason = verdict->decision.reason;

    if (reason && git.step != GIT_OTHER) {
        push_advise(verdict, git.repository, (struct cursor){0}, inquiry->found);
        return deny_request(inquiry, request, reason == REASON_GIT_REF ? reason : REASON_PATH,
                            "is for a repository that its rules do not list", NULL, NULL);
    }
    if (reason == REASON_GIT_REF)
        return deny_request(inquiry, request, reason, "may be a push, but is not in git's form",
                            NULL, "");
    if (reason)
        return deny_request(inquiry, request, reason, "is not git's, and no other rule lists it",
                            NULL, NULL);
    /* A forge's API takes any last segment for a file's name, but no body of git's type. */
    if (git.step == GIT_FETCH && request->has_body && !request->is_git_fetch)
        return deny_request(inquiry, request, REASON_PATH, "has a body whose type is not git's",
                            NULL, "");
    if (git.step != GIT_PUSH)
        return true;
    verdict->push = request->push;
    return request->push ? push_check(verdict, git.repository, inquiry->found)
                         : stop_to(inquiry, ACTION_READ);
}

bool request_check_rules(struct inquiry *inquiry)
{
    const struct request_facts *request = &inquiry->request;
    struct decision *decision = &inquiry->verdict.decision;

    if (decision->has_paths && (request->path_override || request->is_path_ambiguous))
        return deny_request(inquiry, request, REASON_PATH,
                            "has a path that servers could read in different ways",
                            request->path_override, "");
    if (decision->has_methods && request->method_override)
        return deny_request(inquiry, request, REASON_METHOD, "asks to be taken for another method",
                            request->method_override, "");
    if (request->is_trailers)
        return true;
    if (decision->has_methods && request->has_body &&
        (cursor_equals_caseless(request->method, "GET") ||
         cursor_equals_caseless(request->method, "HEAD")))
        return deny_request(inquiry, request, REASON_METHOD, "has a body, which makes it an upload",
                            NULL, "");
    *decision = policy_decide_git(decision, request->method, request->path, request->query);
    if (policy_has_git(decision))
        return check_git(inquiry, request);
    return !decision->reason || deny_request(inquiry, request, decision->reason,
                                             decision->reason == REASON_METHOD
                                                 ? "has a method that its rules do not list"
                                                 : "has a path that its rules do not list",
                                             NULL, NULL);
}

bool request_check_secret(struct inquiry *inquiry)
{
    const struct request_facts *request = &inquiry->request;
    const char *field = request->credential_field ?: request->credential_parameter;
    char what[256];

    if (field) {
        snprintf(what, sizeof(what), "has a credential in %s%s",
                 request->credential_field ? "" : "its URL, in the parameter ", field);
        return deny_request(inquiry, request, REASON_FOREIGN_CREDENTIAL, what, field, NULL);
    }
    if (request->secret_fault)
        return deny_request(inquiry, request, REASON_NO_SECRET, request->secret_fault, NULL, "");
    if (request->host_override) {
        snprintf(what, sizeof(what),
                 "has the field %s, which could send a secret on to another host",
                 request->host_override);
        return deny_request(inquiry, request, REASON_NAME_MISMATCH, what, request->host_override,
                            NULL);
    }
    return !(cursor_equals_caseless(request->method, "TRACE") ||
             cursor_equals_caseless(request->method, "TRACK")) ||
           deny_request(inquiry, request, REASON_METHOD, "would have the server send a secret back",
                        NULL, "");
}
