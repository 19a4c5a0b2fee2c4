#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "policies/load/loader.h"
#include "policies/tools/lint_private.h"

void lint_warn(struct lint *lint, struct lint_warning warning, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    warning.text = text;
    lint->count++;
    lint->report(&warning);
}

/* 0 if it is not there, or if `file` is a preset, a pipe or a file of rules. */
static unsigned find_line(const char *file, const char *key, const char *path)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(POLICY_BYTES_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(2 * POLICY_BYTES_MAX);
    AUTO_CLOSE int fd = preset_from_source(file) ? -1 : source_open(file);
    AUTO_NODE struct node root = {0};
    const struct node *list;
    struct position fault;
    struct error ignored;

    if (fd < 0 || lseek(fd, 0, SEEK_SET) < 0 || !fd_read_all(fd, &bytes) ||
        !source_decode(buffer_view(&bytes), &text, &ignored) ||
        !node_parse(buffer_view(&text), &root, &fault, &ignored))
        return 0;
    list = node_member(node_member(&root, "filesystem"), key);
    for (size_t i = 0; list && i < list->count; i++)
        if (cursor_equals(node_text(&list->children[i]), path))
            return list->children[i].position.line;
    return 0;
}

struct lint_warning lint_locate_path(const struct policy *policy, const char *key, const char *path)
{
    for (size_t i = 0; i < policy->sources.count; i++) {
        unsigned line = find_line(policy->sources.items[i], key, path);

        if (line)
            return (struct lint_warning){.source = policy->sources.items[i], .line = line};
    }
    return (struct lint_warning){.source = key};
}

static bool lint_role(struct lint *lint, const struct role *role)
{
    struct lint inner = *lint;
    bool is_done;

    inner.policy = &role->merged;
    inner.role = role->name;
    is_done = lint_rules(&inner) && lint_restrictions(&inner);
    lint->count = inner.count;
    return is_done;
}

bool lint_policy(struct lint *lint)
{
    if (!lint_rules(lint) || !lint_restrictions(lint))
        return false;
    for (size_t i = 0; i < lint->policy->role_count; i++)
        if (!lint_role(lint, &lint->policy->roles[i]))
            return false;
    lint_secrets(lint);
    lint_paths(lint);
    return true;
}
