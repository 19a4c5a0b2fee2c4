#include "fwctl/editing/project.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/gitconfig.h"
#include "base/path.h"
#include "fwctl/editing/secret_files.h"
#include "fwctl/say.h"
#include "policies/presets/presets.h"

#define FOR_REMOTE "a git remote"

/* A lockfile also links to home pages and sponsors, so only a URL after one of `keys` counts. */
static const struct sign {
    const char *file;
    const char *preset;
    const char *client;
    const char *keys[4];
    size_t main_keys; /* how many of the first name a registry in place of the preset's */
} signs[] = {
    {"package-lock.json", .client = "npm", .keys = {"\"resolved\""}},
    {"npm-shrinkwrap.json", .client = "npm", .keys = {"\"resolved\""}},
    {"yarn.lock", .client = "npm", .keys = {" resolved "}},
    {"pnpm-lock.yaml", .client = "npm", .keys = {"tarball:"}},
    {"package.json", .client = "npm"},
    {"uv.lock", "pypi", .keys = {"registry =", "url ="}},
    {"poetry.lock", "pypi", .keys = {"\nurl ="}},
    {"Pipfile.lock", "pypi", .keys = {"\"url\""}},
    {"requirements.txt", "pypi", .keys = {"\n--index-url", "\n-i ", "\n--extra-index-url"},
     .main_keys = 2},
    {"pyproject.toml", .preset = "pypi"},
    {"setup.py", .preset = "pypi"},
    {"conda-lock.yml", .client = "conda", .keys = {" url:"}},
    {"pixi.lock", .keys = {"- conda:", "- pypi:"}},
    {"environment.yml", .client = "conda"},
    {"Cargo.lock", "rust", .keys = {"source ="}},
    {"Cargo.toml", .preset = "rust"},
    {"go.mod", .preset = "go"},
    {"go.sum", .preset = "go"},
    {"pom.xml", .preset = "maven"},
    {"build.gradle", .preset = "maven"},
    {"build.gradle", .preset = "gradle"},
    {"build.gradle.kts", .preset = "maven"},
    {"build.gradle.kts", .preset = "gradle"},
    {"Gemfile.lock", "rubygems", .keys = {" remote:"}},
    {"Gemfile", .preset = "rubygems"},
    {"packages.lock.json", .preset = "nuget"},
    {"global.json", .preset = "nuget"},
};

static const struct forge {
    const char *rule;
    const char *preset;
} forges[] = {
    {"github.com:443", "github"},
    {"github.com:22", "github-ssh"},
    {"gitlab.com:443", "gitlab"},
    {"gitlab.com:22", "gitlab-ssh"},
};

static const struct project_agent agents[PROJECT_AGENTS_MAX] = {{"claude", "claude-code"},
                                                                {"codex", "codex"},
                                                                {"gemini", "gemini"},
                                                                {"copilot", "copilot"},
                                                                {"opencode", "opencode"}};

/* A preset or a default of a public registry, and the clients that may be set up to do without it.
 */
static const struct {
    const char *public, *clients;
} replacements[] = {
    {"npm", "yarn bun"}, {"pypi", "pip uv"}, {"rust", "cargo"}, {"go", "go"}, {"maven", "maven"},
};

static const char *const clients[] = {"npm", "pip", "conda", "apt"};

static const char *preset_of(const struct tokens_registry *registry)
{
    const struct preset *preset = preset_for_host(&registry->host, registry->port);

    return preset ? preset->name : "";
}

static bool is_replaced(const struct project *project, const char *public)
{
    const struct tokens *tokens = &project->tokens;
    char client[PATH_MAX];

    for (size_t i = 0; i < project->hosts.count; i++)
        if (strcmp(preset_of(&project->hosts.items[i].place), public) == 0)
            return false;
    for (size_t i = 0; i < ARRAY_SIZE(replacements); i++)
        FOR_EACH_WORD(client, replacements[i].clients)
            if (strcmp(replacements[i].public, public) == 0 &&
                strings_contain(&tokens->replaced, client))
                return true;
    return false;
}

static bool add_preset(struct project *project, const char *preset, const char *reason)
{
    return strings_contain(&project->presets, preset) ||
           (strings_add(&project->presets, preset) && strings_add(&project->reasons, reason));
}

static bool is_before_url(uint8_t byte)
{
    return byte && strchr(" \t:=\"'", byte);
}

static bool is_in_url(uint8_t byte)
{
    return byte > ' ' && !strchr("\"',}", byte);
}

/* Whether it has a URL after that key. */
static bool read_lockfile(struct project *project, const char *file, const char *key)
{
    AUTO_BUFFER struct buffer content = {0};
    bool has_url = false;
    struct cursor text;

    if (!registries_read_file(file, &content))
        return false;
    text = buffer_view(&content);
    /* A key that starts a line may start the file. */
    for (bool is_at_key = key[0] == '\n' && cursor_skip_prefix(&text, key + 1); text.length > 0;
         is_at_key = false) {
        const uint8_t *found = is_at_key ? NULL : memmem(text.data, text.length, key, strlen(key));

        if (!is_at_key && !found)
            break;
        if (found)
            cursor_skip(&text, (size_t)(found - text.data) + strlen(key));
        cursor_take_while(&text, is_before_url);
        if (!cursor_skip_prefix(&text, "git+"))
            cursor_skip_prefix(&text, "sparse+");
        has_url |= registries_add_url(&project->hosts, cursor_take_while(&text, is_in_url),
                                      (struct registries_source){file, true});
    }
    return has_url;
}

static bool read_client(struct project *project, const char *client)
{
    CLEANUP(registries_free) struct registries own = {0};
    bool is_used = false;

    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        is_used |= signs[i].client && strcmp(signs[i].client, client) == 0 &&
                   access(signs[i].file, F_OK) == 0 && !is_replaced(project, client);
    return registries_read(registries_client(client), is_used, &project->hosts) &&
           (!is_used || (registries_read(registries_client(client), true, &own) &&
                         (own.count > 0 || strings_add(&project->unknown_clients, client))));
}

static bool read_signs(struct project *project)
{
    for (const struct sign *sign = signs; sign < signs + ARRAY_SIZE(signs); sign++) {
        if (access(sign->file, F_OK) < 0) {
            if (!path_is_absent(errno))
                say("cannot look at %s: %m; what it needs is left out", sign->file);
            continue;
        }
        for (size_t i = 0; sign->keys[i]; i++)
            if (read_lockfile(project, sign->file, sign->keys[i]) && i < sign->main_keys &&
                !strings_add(&project->tokens.replaced, "pip"))
                return false;
        /* Gradle reads none of Maven's settings. */
        if (sign->preset && (strstr(sign->file, "gradle") || !is_replaced(project, sign->preset)) &&
            !add_preset(project, sign->preset, sign->file))
            return false;
    }
    return true;
}

/* In a linked worktree, .git is a file that names REPOSITORY/.git/worktrees/NAME. */
static bool read_git_config(struct buffer *content)
{
    AUTO_BUFFER struct buffer link = {0};
    char path[PATH_MAX] = ".git/config";

    if (registries_read_file(".git", &link)) {
        struct cursor folder = cursor_trim(buffer_view(&link));

        if (cursor_skip_prefix(&folder, "gitdir: "))
            snprintf(path, sizeof(path), "%.*s/../../config", CURSOR_PRINT(folder));
    }
    return registries_read_file(path, content);
}

static bool add_remote(struct project *project, const char *remote)
{
    static const struct registries_source source = {FOR_REMOTE, true};
    CLEANUP(registries_free) struct registries found = {0};
    size_t length = strcspn(remote, ":/");
    char url[PATH_MAX];

    /* git-clone(1): with a colon before any slash, it is [USER@]HOST:PATH. */
    if (remote[length] == ':' && !strstr(remote, "://")) {
        snprintf(url, sizeof(url), "ssh://%.*s", (int)length, remote);
        remote = url;
    }
    if (!registries_add_url(&found, cursor_from_string(remote), source) || found.failed)
        return !found.failed;
    for (size_t i = 0; i < ARRAY_SIZE(forges); i++)
        if (strcmp(found.items[0].rule, forges[i].rule) == 0)
            return add_preset(project, forges[i].preset, source.name);
    return registries_add_url(&project->hosts, cursor_from_string(remote), source);
}

static bool read_remotes(struct project *project)
{
    AUTO_BUFFER struct buffer content = {0};
    struct gitconfig config;
    bool has_push_url = false;

    if (!read_git_config(&content))
        return true;
    config = gitconfig_make(buffer_view(&content));
    while (gitconfig_next(&config)) {
        bool is_push_url = gitconfig_is(&config, "remote.*.pushurl");

        if (!is_push_url && !gitconfig_is(&config, "remote.*.url"))
            continue;
        if (cursor_equals(config.subsection, "origin") && !has_push_url) {
            project->own_remote = project->remotes.count;
            has_push_url = is_push_url;
        }
        if (!strings_add(&project->remotes, config.value) ||
            (!is_push_url && !add_remote(project, config.value)))
            return false;
    }
    return true;
}

/* Why a token is not sent unless the user says so; or NULL. */
static const char *find_doubt(const struct tokens_registry *registry, enum tokens_tie tie)
{
    if (tie != TIE_OWN)
        return "only this project's files say that your token is for it";
    if (preset_of(registry)[0] ||
        registries_is_npm_default(host_format(&registry->host, registry->port).text))
        return "it is public, and your token may let a workload publish there";
    return NULL;
}

static bool read_tokens(struct project *project)
{
    CLEANUP(strings_free) struct strings hosts = {0};
    struct tokens *tokens = &project->tokens;

    /* Lockfiles and the system's settings name registries too. */
    for (size_t i = 0; i < project->hosts.count; i++) {
        struct tokens_registry registry = project->hosts.items[i].place;

        registry.source = project->hosts.items[i].source;
        tokens_add_registry(tokens, registry);
    }
    /* A host has one secret, so the surest comes first. */
    for (enum tokens_tie tie = TIE_OWN; tie > TIE_NONE; tie--) {
        for (size_t i = 0; i < tokens->registry_count; i++) {
            const struct tokens_registry *registry = &tokens->registries[i];
            struct host_text host = host_format(&registry->host, registry->port);
            AUTO_BUFFER struct buffer item = buffer_make(PATH_MAX);
            const char *doubt;

            if (tokens_find_tie(tokens, registry) != tie || !tokens_can_reach(registry) ||
                strings_contain(&hosts, host.text))
                continue;
            doubt = find_doubt(registry, tie);
            tokens_write_secret(registry, tie, &item);
            if (doubt)
                buffer_printf(&item, "  # %s", doubt);
            if (item.failed || !strings_add(&hosts, host.text) ||
                !strings_add(doubt ? &project->held_tokens : &project->sent_tokens,
                             buffer_string(&item)))
                return false;
        }
    }
    return !tokens->failed;
}

static bool holds_home(void)
{
    AUTO_FREE char *home = folder_home();
    char here[PATH_MAX], real[PATH_MAX];

    return getcwd(here, sizeof(here)) &&
           path_is_within(home && realpath(home, real) ? real : "/", here);
}

bool project_scan(struct project *project)
{
    AUTO_FREE char *home = folder_home();

    if (!tokens_find(&project->tokens, home, true))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(agents); i++) {
        AUTO_FREE char *program = registries_find_program(agents[i].program);

        if (program)
            project->agents[project->agent_count++] = agents[i];
    }
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
        if (!read_client(project, clients[i]))
            return false;
    registries_add_found(&project->hosts, &project->tokens, NULL);
    project->is_home = holds_home();
    return read_remotes(project) && read_signs(project) && !project->hosts.failed &&
           read_tokens(project) && (project->is_home || secret_files_find(&project->secrets));
}

bool project_presets_cover(const struct project *project, const char *rule)
{
    const struct preset *preset = NULL;
    struct cursor name;
    struct host host;
    uint16_t port = 0;

    if (host_port_split(cursor_from_string(rule), &name, &port) && host_parse(name, &host))
        preset = preset_for_host(&host, port);
    return preset && strings_contain(&project->presets, preset->name);
}

void project_drop_forge(struct project *project, const struct host *host)
{
    for (size_t i = project->presets.count; i-- > 0;) {
        const struct preset *preset = preset_find(cursor_from_string(project->presets.items[i]));

        if (strcmp(project->reasons.items[i], FOR_REMOTE) == 0 && preset_match(preset, host, 0)) {
            strings_remove(&project->presets, i);
            strings_remove(&project->reasons, i);
        }
    }
}

void project_free(struct project *project)
{
    imported_free(&project->import);
    strings_free(&project->presets);
    strings_free(&project->reasons);
    strings_free(&project->remotes);
    strings_free(&project->secrets);
    strings_free(&project->unknown_clients);
    registries_free(&project->hosts);
    tokens_free(&project->tokens);
    strings_free(&project->sent_tokens);
    strings_free(&project->held_tokens);
}
