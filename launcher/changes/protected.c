#include "launcher/changes/protected.h"

#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "base/path.h"

/*
 * In lower case, and sorted by first name. docs/protected-paths.md gives each row's source. Git's
 * own files are in launcher/git.
 */
static const struct protected_path table[] = {
    {".aider.conf.yml", "Aider"},
    {".amp", "Amp"},
    {".claude", "Claude Code"},
    {".cline", "Cline"},
    {".clinerules/hooks", "Cline"},
    {".codex", "Codex"},
    {".config/lefthook-local.json", "Lefthook"},
    {".config/lefthook-local.jsonc", "Lefthook"},
    {".config/lefthook-local.toml", "Lefthook"},
    {".config/lefthook-local.yaml", "Lefthook"},
    {".config/lefthook-local.yml", "Lefthook"},
    {".config/lefthook.json", "Lefthook"},
    {".config/lefthook.jsonc", "Lefthook"},
    {".config/lefthook.toml", "Lefthook"},
    {".config/lefthook.yaml", "Lefthook"},
    {".config/lefthook.yml", "Lefthook"},
    {".config/mise", "mise"},
    {".config/mise.local.toml", "mise"},
    {".config/mise.toml", "mise"},
    {".cursor", "Cursor"},
    {".devcontainer", "Dev Containers"},
    {".devcontainer.json", "Dev Containers"},
    {".devin", "Windsurf"},
    {".dir-locals-2.el", "Emacs"},
    {".dir-locals.el", "Emacs"},
    {".envrc", "direnv"},
    {".exrc", "Vim"},
    {".gemini", "Gemini CLI"},
    {".git-hooks", "Overcommit"},
    {".github/copilot", "Copilot"},
    {".github/extensions", "Copilot"},
    {".github/hooks", "Copilot"},
    {".github/lsp.json", "Copilot"},
    {".github/mcp.json", "Copilot"},
    {".gvimrc", "Vim"},
    {".helix", "Helix"},
    {".husky", "husky"},
    {".idea", "JetBrains IDEs"},
    {".kilo", "Kilo Code"},
    {".kilocode", "Kilo Code"},
    {".kiro/agents", "Kiro"},
    {".kiro/hooks", "Kiro"},
    {".kiro/settings", "Kiro"},
    {".lefthook", "Lefthook"},
    {".lefthook-local", "Lefthook"},
    {".lefthook-local.json", "Lefthook"},
    {".lefthook-local.jsonc", "Lefthook"},
    {".lefthook-local.toml", "Lefthook"},
    {".lefthook-local.yaml", "Lefthook"},
    {".lefthook-local.yml", "Lefthook"},
    {".lefthook.json", "Lefthook"},
    {".lefthook.jsonc", "Lefthook"},
    {".lefthook.toml", "Lefthook"},
    {".lefthook.yaml", "Lefthook"},
    {".lefthook.yml", "Lefthook"},
    {".lintstagedrc", "lint-staged"},
    {".lintstagedrc.cjs", "lint-staged"},
    {".lintstagedrc.cts", "lint-staged"},
    {".lintstagedrc.js", "lint-staged"},
    {".lintstagedrc.json", "lint-staged"},
    {".lintstagedrc.mjs", "lint-staged"},
    {".lintstagedrc.mts", "lint-staged"},
    {".lintstagedrc.ts", "lint-staged"},
    {".lintstagedrc.yaml", "lint-staged"},
    {".lintstagedrc.yml", "lint-staged"},
    {".local-overcommit.yml", "Overcommit"},
    {".mcp.json", "Claude Code"},
    {".mise", "mise"},
    {".mise.local.toml", "mise"},
    {".mise.toml", "mise"},
    {".nvim.lua", "Neovim"},
    {".nvimrc", "Neovim"},
    {".opencode", "OpenCode"},
    {".overcommit.yml", "Overcommit"},
    {".pre-commit-config.yaml", "pre-commit"},
    {".pre-commit-config.yml", "prek"},
    {".qwen", "Qwen Code"},
    {".roo", "Roo Code"},
    {".rtx.local.toml", "mise"},
    {".rtx.toml", "mise"},
    {".vimrc", "Vim"},
    {".vscode", "VS Code"},
    {".windsurf", "Windsurf"},
    {".zed", "Zed"},
    {"_gvimrc", "Vim"},
    {"_vimrc", "Vim"},
    {"kilo.json", "Kilo Code"},
    {"kilo.jsonc", "Kilo Code"},
    {"lefthook-local.json", "Lefthook"},
    {"lefthook-local.jsonc", "Lefthook"},
    {"lefthook-local.toml", "Lefthook"},
    {"lefthook-local.yaml", "Lefthook"},
    {"lefthook-local.yml", "Lefthook"},
    {"lefthook.json", "Lefthook"},
    {"lefthook.jsonc", "Lefthook"},
    {"lefthook.toml", "Lefthook"},
    {"lefthook.yaml", "Lefthook"},
    {"lefthook.yml", "Lefthook"},
    {"lint-staged.config.cjs", "lint-staged"},
    {"lint-staged.config.cts", "lint-staged"},
    {"lint-staged.config.js", "lint-staged"},
    {"lint-staged.config.mjs", "lint-staged"},
    {"lint-staged.config.mts", "lint-staged"},
    {"lint-staged.config.ts", "lint-staged"},
    {"mise/conf.d", "mise"},
    {"mise/config.local.toml", "mise"},
    {"mise/config.toml", "mise"},
    {"mise.local.toml", "mise"},
    {"mise.toml", "mise"},
    {"opencode.json", "OpenCode"},
    {"opencode.jsonc", "OpenCode"},
    {"prek.toml", "prek"},
};

static const struct protected_path runners[] = {
    {".npmrc", "npm"},
    {".pnpmfile.cjs", "pnpm"},
    {".simple-git-hooks.json", "simple-git-hooks"},
    {".yarnrc.yml", "Yarn"},
    {"CMakeLists.txt", "CMake"},
    {"Cargo.toml", "Cargo"},
    {"Dockerfile", "Docker"},
    {"GNUmakefile", "make"},
    {"Gemfile", "Bundler"},
    {"Justfile", "just"},
    {"Makefile", "make"},
    {"Rakefile", "Rake"},
    {"Taskfile.yml", "Task"},
    {"build.gradle", "Gradle"},
    {"build.gradle.kts", "Gradle"},
    {"build.rs", "Cargo"},
    {"compose.yaml", "Docker Compose"},
    {"composer.json", "Composer"},
    {"configure", "Autoconf"},
    {"conftest.py", "pytest"},
    {"docker-compose.yml", "Docker Compose"},
    {"flake.nix", "Nix"},
    {"gradlew", "Gradle"},
    {"justfile", "just"},
    {"makefile", "make"},
    {"meson.build", "Meson"},
    {"mvnw", "Maven"},
    {"noxfile.py", "Nox"},
    {"package.json", "npm"},
    {"pom.xml", "Maven"},
    {"pyproject.toml", "pip"},
    {"setup.py", "pip"},
    {"shell.nix", "Nix"},
    {"tox.ini", "tox"},
};

/* Compares the first name of `path`, in any case, with the first name of a row. */
static int compare_first_names(const char *path, const char *row)
{
    for (;; path++, row++) {
        int left = *path == '/' ? 0 : byte_to_lower((uint8_t)*path);
        int right = *row == '/' ? 0 : *row;

        if (left != right || left == 0)
            return left - right;
    }
}

/* The first row that starts with the first name of `path`, or NULL. */
static const struct protected_path *first_row(const char *path)
{
    size_t low = 0, high = ARRAY_SIZE(table) - 1;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (compare_first_names(path, table[middle].path) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return compare_first_names(path, table[low].path) == 0 ? &table[low] : NULL;
}

/* Whether `path` is `start` or lies beneath it. */
static bool starts_with(const char *path, const char *start)
{
    size_t length = strlen(start);

    return strncasecmp(path, start, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

const char *protected_exception(const char *folder)
{
    return strcmp(path_name(folder), ".claude") == 0 ? "worktrees" : NULL;
}

/* Where the outermost installed package in `path` ends, or NULL. */
static const char *package_end(const char *path)
{
    for (const char *rest = path, *slash; (slash = strchr(rest, '/')); rest = slash + 1)
        if (starts_with(rest, "node_modules") || starts_with(rest, "site-packages"))
            return strchr(slash + 1, '/');
    return NULL;
}

bool protected_is_exempt(const char *path)
{
    return package_end(path) != NULL;
}

const struct protected_path *protected_find(const char *path, size_t *length)
{
    const char *exempt = package_end(path);

    for (const char *rest = path; rest && rest != exempt; rest = strchr(rest, '/')) {
        rest += rest[0] == '/';
        for (const struct protected_path *row = first_row(rest);
             row && row < table + ARRAY_SIZE(table) && compare_first_names(rest, row->path) == 0;
             row++) {
            const char *exception, *end;

            if (!starts_with(rest, row->path))
                continue;
            end = rest + strlen(row->path);
            exception = protected_exception(row->path);
            if (exception && end[0] && starts_with(end + 1, exception))
                break;
            *length = (size_t)(end - path);
            return row;
        }
    }
    return NULL;
}

bool protected_may_start(const char *name)
{
    return first_row(name) != NULL;
}

const char *protected_runner(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(runners); i++)
        if (strcmp(name, runners[i].path) == 0)
            return runners[i].tool;
    return NULL;
}
