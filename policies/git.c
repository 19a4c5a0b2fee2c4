#include "policies/git.h"

#include "policies/index.h"
#include "policies/path.h"

static bool is_in_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '.' ||
           byte == '_' || byte == '~' || byte == '+' || byte == '@';
}

/* GitLab's pages for a repository are under its "-". */
static bool is_segment(struct cursor segment, bool may_have_stars)
{
    uint8_t byte = 0;

    if (cursor_at_end(&segment) || cursor_equals(segment, "-") || cursor_equals(segment, ".") ||
        cursor_equals(segment, ".."))
        return false;
    while (!cursor_at_end(&segment)) {
        size_t before = segment.length;
        bool is_escape;

        cursor_take_unescaped(&segment, &byte);
        is_escape = before - segment.length > 1;
        if (is_escape ? byte != ' ' && byte < 0x80
                      : !is_in_name(byte) && !(may_have_stars && byte == '*'))
            return false;
    }
    return true;
}

bool git_repository_parse(struct cursor text, bool may_have_stars, struct cursor *repository)
{
    struct cursor segment;

    cursor_skip_suffix(&text, ".git");
    *repository = text;
    while (cursor_take_until(&text, '/', &segment))
        if (!is_segment(segment, may_have_stars))
            return false;
    return is_segment(text, may_have_stars);
}

struct git_request git_request_parse(struct cursor method, struct cursor path, struct cursor query)
{
    static const struct {
        const char *method, *suffix, *query;
        enum git_step step;
    } forms[] = {
        {"GET", "/info/refs", "?service=git-upload-pack", GIT_FETCH},
        {"POST", "/git-upload-pack", "", GIT_FETCH},
        {"GET", "/info/refs", "?service=git-receive-pack", GIT_BEFORE_PUSH},
        {"POST", "/git-receive-pack", "", GIT_PUSH},
    };

    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        struct cursor rest = path;

        if (cursor_equals(method, forms[i].method) && cursor_equals(query, forms[i].query) &&
            cursor_skip_suffix(&rest, forms[i].suffix) && cursor_skip_prefix(&rest, "/") &&
            git_repository_parse(rest, false, &rest))
            return (struct git_request){forms[i].step, rest};
    }
    return (struct git_request){.step = GIT_OTHER};
}

static const struct index_tie *first_tie(const struct decision *allowed)
{
    return allowed->ties ? allowed->ties->ties : NULL;
}

bool policy_has_git(const struct decision *allowed)
{
    return first_tie(allowed) && first_tie(allowed)->has_git;
}

static bool takes_repository(const struct rule *rule, struct cursor repository)
{
    return path_matches_any((const char *const *)rule->git_repos.items, rule->git_repos.count,
                            repository);
}

static bool takes_ref(const struct rule *rule, struct cursor ref)
{
    struct cursor branch = ref;
    bool is_branch = cursor_skip_prefix(&branch, GIT_BRANCH_PREFIX);

    for (size_t i = 0; i < rule->git_push.count; i++) {
        const char *pattern = rule->git_push.items[i];
        struct cursor text = cursor_from_string(pattern);

        if (cursor_skip_prefix(&text, "refs/") ? path_matches(pattern, ref)
                                               : is_branch && path_matches(pattern, branch))
            return true;
    }
    return false;
}

const struct rule *policy_git_fetch(const struct decision *allowed, struct cursor repository)
{
    for (const struct index_tie *tie = first_tie(allowed); tie; tie = tie->next)
        if (takes_repository(tie->rule, repository))
            return tie->rule;
    return NULL;
}

const struct rule *policy_git_push(const struct decision *allowed, struct cursor repository,
                                   struct cursor ref)
{
    for (const struct index_tie *tie = first_tie(allowed); tie; tie = tie->next)
        if (takes_repository(tie->rule, repository) && takes_ref(tie->rule, ref))
            return tie->rule;
    return NULL;
}

/* Servers differ in the case that they take, and in what may follow the service's name. */
static bool may_be_push(struct cursor method, struct cursor path)
{
    if (cursor_equals(method, "GET") || cursor_equals(method, "HEAD"))
        return false;
    while (!cursor_skip_prefix_caseless(&path, "git-receive-pack"))
        if (!cursor_skip(&path, 1))
            return false;
    return true;
}

struct decision policy_decide_git(const struct decision *allowed, struct cursor method,
                                  struct cursor path, struct cursor query)
{
    struct decision decision = *allowed;
    struct git_request git;
    const struct rule *rule;

    if (!policy_has_git(allowed))
        return policy_decide_request(allowed, method, path);
    git = git_request_parse(method, path, query);
    rule = git.step == GIT_OTHER ? NULL : policy_git_fetch(allowed, git.repository);
    if (rule)
        decision.rule = rule;
    else if (git.step == GIT_BEFORE_PUSH || may_be_push(method, path))
        decision.reason = REASON_GIT_REF;
    else
        decision = policy_decide_request(allowed, method, path);
    return decision;
}
