#include "enforce/push.h"

#include <stdio.h>

enum {
    QUOTED_MAX = 80
};

/* With these, GitLab merges into another branch, and Gitea makes a repository public. */
static const char *const overreaching_options[] = {"auto_merge", "merge_when_pipeline_succeeds",
                                                   "repo.private", "repo.template"};

const char *push_ref_refusal(const struct decision *allowed, struct cursor repository,
                             struct cursor ref)
{
    if (cursor_skip_prefix(&ref, ":"))
        return "no rule allows a deletion";
    return policy_git_push(allowed, repository, ref) ? NULL : "no rule lists it under git.push";
}

static bool is_plain(uint8_t byte)
{
    return byte > ' ' && byte < 0x7f && byte != '"';
}

static bool is_not_plain(uint8_t byte)
{
    return !is_plain(byte);
}

/* As a pattern. What cannot be spelt in a line of plain ASCII becomes a star. */
static void append_pattern(struct buffer *out, struct cursor ref)
{
    struct cursor branch = ref, rest;

    if (cursor_skip_prefix(&branch, GIT_BRANCH_PREFIX)) {
        rest = branch;
        if (!cursor_skip_prefix(&rest, "refs/") && !cursor_skip_prefix(&rest, "!"))
            ref = branch;
    }
    buffer_append_u8(out, '"');
    while (!cursor_at_end(&ref)) {
        buffer_append_cursor(out, cursor_take_while(&ref, is_plain));
        if (cursor_take_while(&ref, is_not_plain).length > 0)
            buffer_append_u8(out, '*');
    }
    buffer_append_u8(out, '"');
}

void push_advise(struct verdict *verdict, struct cursor repository, struct cursor refs,
                 struct findings *found)
{
    AUTO_BUFFER struct buffer setting = buffer_make(sizeof(found->setting) - 1);
    const char *lead = ", push: [";
    struct cursor ref;

    buffer_printf(&setting, "git: {repos: [\"%.*s\"]", CURSOR_PRINT(repository));
    while (cursor_take_until(&refs, '\n', &ref)) {
        if (!push_ref_refusal(&verdict->decision, repository, ref))
            continue;
        buffer_append_string(&setting, lead);
        append_pattern(&setting, ref);
        lead = ", ";
    }
    buffer_append_string(&setting, strcmp(lead, ", ") == 0 ? "]}" : "}");
    snprintf(found->setting, sizeof(found->setting), "%s", buffer_string(&setting));
    verdict->setting = setting.failed ? NULL : found->setting;
}

static void append_quoted(struct buffer *out, struct cursor text)
{
    buffer_append_printable(out, cursor_take_up_to(&text, QUOTED_MAX));
    buffer_append_string(out, cursor_at_end(&text) ? "" : "...");
}

static const char *find_overreach(struct cursor options)
{
    for (size_t i = 0; options.length > 0 && i < ARRAY_SIZE(overreaching_options); i++)
        if (memmem(options.data, options.length, overreaching_options[i],
                   strlen(overreaching_options[i])))
            return overreaching_options[i];
    return NULL;
}

bool push_check(struct verdict *verdict, struct cursor repository, struct findings *found)
{
    AUTO_BUFFER struct buffer words = buffer_make(sizeof(found->why) - 1);
    const struct push_facts *push = verdict->push;
    const char *option = find_overreach(push->options);
    struct cursor refs = push->refs, ref, refused = {0};
    bool deletes = false;

    while (!deletes && cursor_take_until(&refs, '\n', &ref)) {
        deletes = cursor_skip_prefix(&ref, ":");
        if (deletes || (!refused.data && !policy_git_push(&verdict->decision, repository, ref)))
            refused = ref;
    }
    if (!push->fault && !option && !refused.data)
        return true;
    buffer_append_string(&words, "a push to ");
    append_quoted(&words, repository);
    if (push->fault) {
        buffer_printf(&words, " %s", push->fault);
    } else if (option) {
        buffer_printf(&words, " has the option %s, which changes more than its refs", option);
    } else {
        buffer_append_string(&words, deletes ? " deletes " : " writes ");
        append_quoted(&words, refused);
        buffer_append_string(&words, deletes ? ", which no rule can allow"
                                             : ", which its rules do not list");
    }
    if (push->fault || option || deletes)
        verdict->remedy = "";
    else
        push_advise(verdict, repository, push->refs, found);
    snprintf(found->why, sizeof(found->why), "%s", buffer_string(&words));
    verdict->why = found->why;
    verdict->decision.reason = REASON_GIT_REF;
    return false;
}
