/* What a rule's `git` admits: the requests of gitprotocol-http(5), and the refs of a push. Pure. */
#pragma once

#include "policies/decide.h"

#define GIT_BRANCH_PREFIX "refs/heads/"
#define GIT_FETCH_TYPE    "application/x-git-upload-pack-request"

enum git_step {
    GIT_OTHER, /* no request of git's */
    GIT_FETCH,
    GIT_BEFORE_PUSH, /* asks which refs there are */
    GIT_PUSH,        /* its body starts with ref commands */
};

struct git_request {
    enum git_step step;
    struct cursor repository; /* as in "acme/app"; a part of the path */
};

/* Drops a ".git" from the end. False unless the rest is a plain path, with no slash at an end. */
bool git_repository_parse(struct cursor text, bool may_have_stars, struct cursor *repository);

/* `path` is in normal form, and `query` is empty or starts with its "?". */
struct git_request git_request_parse(struct cursor method, struct cursor path, struct cursor query);

/* Whether some of the rules that tie in `allowed` have the key. */
bool policy_has_git(const struct decision *allowed);

/* The first of those that lists `repository`, or NULL. */
const struct rule *policy_git_fetch(const struct decision *allowed, struct cursor repository);

/* The first that also lets `ref`, as in "refs/heads/main", be created or moved; or NULL. */
const struct rule *policy_git_push(const struct decision *allowed, struct cursor repository,
                                   struct cursor ref);

/*
 * As policy_decide_request, with git's rules too. Where there is one, they alone admit a push, and
 * REASON_GIT_REF denies it. The refs of a GIT_PUSH that passes have yet to be checked.
 */
struct decision policy_decide_git(const struct decision *allowed, struct cursor method,
                                  struct cursor path, struct cursor query);
