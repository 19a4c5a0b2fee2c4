#include "fwctl/editing/init_push.h"

#include <stdio.h>

#include "base/folders.h"
#include "launcher/git/remote.h"
#include "policies/git.h"
#include "policies/rule.h"
#include "policies/tools/lint.h"

enum {
    PORT_HTTPS = 443,
    REPO_MAX = 255,
};

/* Leaves the repository as `path`. A clone may have written the URL, so it has no wildcard. */
static bool read_remote(const char *url, struct git_remote *remote)
{
    struct cursor *repo = &remote->path;

    if (!git_remote_parse(cursor_from_string(url), remote))
        return false;
    cursor_skip_suffix(repo, "/");
    return repo->length <= REPO_MAX && git_repository_parse(*repo, false, repo);
}

static bool is_local(struct git_remote *remote)
{
    struct rule rule = {.kind = RULE_EXACT, .name = remote->host.name.text};

    return rule_is_private_by_default(&rule) || policy_is_localhost(&remote->host) ||
           (!remote->is_ssh && remote->port != PORT_HTTPS);
}

/* Asked about any other host, gh may print the token of an enterprise that is not that host. */
static bool gh_knows(const char *name)
{
    AUTO_FREE char *program = registries_find_program("gh");
    AUTO_FREE char *home = folder_home();
    AUTO_BUFFER struct buffer hosts = {0};
    struct cursor text, line;
    char path[PATH_MAX];

    if (!program || strcmp(name, "github.com") == 0)
        return program != NULL;
    if (!tools_locate("$GH_CONFIG_DIR/hosts.yml", home, path) ||
        !registries_read_file(path, &hosts))
        return false;
    for (text = buffer_view(&hosts); cursor_take_field(&text, '\n', &line);)
        if (cursor_skip_prefix(&line, name) && cursor_skip_prefix(&line, ":"))
            return true;
    return false;
}

static const char *choose_variable(const char *name, bool uses_gh)
{
    if (strcmp(name, "github.com") == 0)
        return "GH_TOKEN";
    if (uses_gh)
        return "GH_ENTERPRISE_TOKEN";
    return strcmp(name, "gitlab.com") == 0 ? "GITLAB_TOKEN" : "GIT_TOKEN";
}

bool push_find(const struct project *project, struct push *push, struct error *error)
{
    const struct strings *remotes = &project->remotes;
    struct git_remote remote;

    if (remotes->count == 0)
        return error_set(error, "there is no git remote here; run this at the top of a checkout "
                                "that has one");
    if (!read_remote(remotes->items[project->own_remote], &remote))
        return error_set(error, "the remote is no https or ssh URL of a repository at a host's "
                                "name; write its `git` rule by hand");
    if (is_local(&remote))
        return error_set(error,
                         "the remote is at %s, and a project's files cannot open a local name or "
                         "an unusual port; write its `git` rule by hand",
                         host_format(&remote.host, remote.port).text);
    push->host = remote.host;
    push->uses_gh = gh_knows(remote.host.name.text);
    push->variable = choose_variable(remote.host.name.text, push->uses_gh);
    push->repo = strndup((const char *)remote.path.data, remote.path.length);
    for (size_t i = 0; push->repo && i < remotes->count; i++) {
        char repo[REPO_MAX + 1];

        if (read_remote(remotes->items[i], &remote) && host_equal(&remote.host, &push->host) &&
            cursor_to_string(remote.path, repo, sizeof(repo)) && strcmp(repo, push->repo) != 0 &&
            !strings_contain(&push->others, repo) && !strings_add(&push->others, repo))
            return error_no_memory(error);
    }
    return push->repo || error_no_memory(error);
}

bool push_shares_front(const struct push *push, const struct tokens_registry *place)
{
    return !place->host.is_address && place->is_tls && place->port == PORT_HTTPS &&
           strcmp(lint_domain(place->host.name.text), lint_domain(push->host.name.text)) == 0;
}

void push_write_rules(const struct push *push, struct buffer *text)
{
    const char *name = push->host.name.text;

    buffer_printf(text,
                  "    - host: %s:443  # git, and nothing else on this host\n"
                  "      git: {repos: [\"%s\"], push: [\"agent/**\"]}\n",
                  name, push->repo);
    if (push->others.count == 0)
        return;
    buffer_printf(text, "    - host: %s:443  # the other remotes, to fetch from\n", name);
    for (size_t i = 0; i < push->others.count; i++)
        buffer_printf(text, "%s\"%s\"", i == 0 ? "      git: {repos: [" : ", ",
                      push->others.items[i]);
    buffer_append_string(text, "]}\n");
}

void push_write_secret(const struct push *push, struct buffer *text)
{
    const char *name = push->host.name.text;

    buffer_printf(text, "  - env: %s\n", push->variable);
    if (push->uses_gh)
        buffer_printf(text, "    command: [gh, auth, token, --hostname, %s]\n", name);
    buffer_printf(text, "    hosts: [%s]\n", name);
}

void push_free(struct push *push)
{
    free(push->repo);
    strings_free(&push->others);
}
