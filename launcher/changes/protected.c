#include "launcher/changes/protected.h"

#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "base/path.h"

/* Each starts at any depth. Git's own files are in launcher/git. */
static const struct protected_path table[] = {
    {".claude", "Claude Code"},
    {".codex", "Codex"},
    {".cursor", "Cursor"},
    {".devcontainer", "Dev Containers"},
    {".devcontainer.json", "Dev Containers"},
    {".envrc", "direnv"},
    {".gemini", "Gemini CLI"},
    {".github/hooks", "Copilot"},
    {".husky", "husky"},
    {".idea", "JetBrains IDEs"},
    {".mcp.json", "Claude Code"},
    {".pre-commit-config.yaml", "pre-commit"},
    {".vscode", "VS Code"},
    {".zed", "Zed"},
    {"lefthook.yml", "Lefthook"},
    {"opencode.json", "OpenCode"},
};

static const struct protected_path runners[] = {
    {"Makefile", "make"},
    {"package.json", "npm"},
};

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

const struct protected_path *protected_find(const char *path, size_t *length)
{
    for (const char *rest = path; rest; rest = strchr(rest, '/')) {
        rest += rest[0] == '/';
        for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
            const char *exception, *end = rest + strlen(table[i].path);

            if (!starts_with(rest, table[i].path))
                continue;
            exception = protected_exception(table[i].path);
            if (exception && end[0] && starts_with(end + 1, exception))
                break;
            *length = (size_t)(end - path);
            return &table[i];
        }
    }
    return NULL;
}

bool protected_may_start(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(table); i++)
        if (byte_to_lower((uint8_t)name[0]) == table[i].path[0] && starts_with(table[i].path, name))
            return true;
    return false;
}

const char *protected_runner(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(runners); i++)
        if (strcmp(name, runners[i].path) == 0)
            return runners[i].tool;
    return NULL;
}
