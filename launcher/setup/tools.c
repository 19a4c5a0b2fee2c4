#include "launcher/setup/tools.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "base/path.h"

#define KEYS(...)  ((const struct tool_key[]){__VA_ARGS__, {0}})
#define FILES(...) ((const struct tool_file[]){__VA_ARGS__, {0}})

static const struct {
    const char *name, *place;
} defaults[] = {
    {"XDG_CACHE_HOME", "~/.cache"},
    {"XDG_CONFIG_HOME", "~/.config"},
    {"XDG_DATA_HOME", "~/.local/share"},
    {"XDG_STATE_HOME", "~/.local/state"},
    {"ASDF_DATA_DIR", "~/.asdf"},
    {"ASDF_DIR", "~/.asdf"},
    {"BUN_INSTALL", "~/.bun"},
    {"CARGO_HOME", "~/.cargo"},
    {"FNM_DIR", "$XDG_DATA_HOME/fnm"},
    {"GH_CONFIG_DIR", "$XDG_CONFIG_HOME/gh"},
    {"GOENV_ROOT", "~/.goenv"},
    {"JENV_ROOT", "~/.jenv"},
    {"MISE_CONFIG_DIR", "$XDG_CONFIG_HOME/mise"},
    {"MISE_DATA_DIR", "$XDG_DATA_HOME/mise"},
    {"MISE_STATE_DIR", "$XDG_STATE_HOME/mise"},
    {"NODENV_ROOT", "~/.nodenv"},
    {"NVM_DIR", "~/.nvm"},
    {"OPAMROOT", "~/.opam"},
    {"PYENV_ROOT", "~/.pyenv"},
    {"RBENV_ROOT", "~/.rbenv"},
    {"RUSTUP_HOME", "~/.rustup"},
    {"SDKMAN_DIR", "~/.sdkman"},
    {"VOLTA_HOME", "~/.volta"},
};

/* git-config(1). Other programs keep their tokens in this file too, so sections are listed. */
static const struct tool_key git_keys[] = {
    {"include.path includeif.*.path", KEY_INCLUDE},
    {"core.excludesfile core.attributesfile core.hookspath init.templatedir commit.template "
     "blame.ignorerevsfile diff.orderfile mailmap.file gpg.ssh.allowedsignersfile "
     "gpg.ssh.revocationfile",
     KEY_PATH},
    {"user.signingkey", KEY_SIGNING_KEY},
    {"gpg.format", KEY_SIGNING_FORMAT},
    {"commit.gpgsign tag.gpgsign tag.forcesignannotated", KEY_SIGNS},
    {"core.askpass core.gitproxy core.fsmonitor remote.*.proxy* *.*.serveroption format.headers "
     "sendemail.*pass lfs.customtransfer.*.args",
     KEY_DROP},
    {"add.* advice.* alias.* am.* apply.* author.* blame.* branch.* checkout.* clean.* clone.* "
     "color.* column.* commit.* commitgraph.* committer.* core.* diff.* difftool.* feature.* "
     "fetch.* filter.* format.* fsck.* gc.* gpg.* grep.* help.* i18n.* index.* init.* "
     "interactive.* log.* mailinfo.* mailmap.* merge.* mergetool.* notes.* pack.* pager.* "
     "pretty.* protocol.* pull.* push.* rebase.* receive.* remote.* remotes.* repack.* rerere.* "
     "revert.* safe.* sendemail.* sequence.* showbranch.* sparse.* splitindex.* ssh.* stash.* "
     "status.* submodule.* tag.* tar.* trailer.* transfer.* uploadpack.* url.*.insteadof "
     "url.*.pushinsteadof user.name user.email user.useconfigonly versionsort.* worktree.* "
     "http.*version http.*postbuffer http.*lowspeed* http.*followredirects lfs.* delta.*",
     KEY_KEEP},
    {0},
};

static const struct tool_key every_line[] = {{"line", KEY_KEEP}, {0}};

const struct tool tools[] = {
    {"git",
     .files = FILES({.inside = ".gitconfig",
                     filter_git,
                     git_keys,
                     "$XDG_CONFIG_HOME/git/config ~/.gitconfig",
                     "$GIT_CONFIG_GLOBAL",
                     ".config/git/config"},
                    {.inside = ".config/git/ignore",
                     filter_patterns,
                     every_line,
                     "$XDG_CONFIG_HOME/git/ignore"},
                    {.inside = ".config/git/attributes",
                     filter_patterns,
                     every_line,
                     "$XDG_CONFIG_HOME/git/attributes"}),
     KEYS({"GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL GIT_EDITOR "
           "GIT_SEQUENCE_EDITOR GIT_PAGER GIT_LFS_SKIP_SMUDGE",
           KEY_KEEP}),
     .credentials = ".git-credentials .netrc .env"},
    {"ssh", .files = FILES({.inside = ".ssh/config",
                            filter_ssh,
                            KEYS({"include", KEY_INCLUDE},
                                 {"host hostname user port hostkeyalias proxyjump addressfamily "
                                  "connecttimeout serveralive*",
                                  KEY_KEEP}),
                            "~/.ssh/config"})},
    {"gh",
     .files =
         FILES({.inside = ".config/gh/config.yml",
                filter_yaml,
                KEYS({"version git_protocol editor prompt prefer_editor_prompt pager aliases.* "
                      "color_labels accessible_* spinner",
                      KEY_KEEP}),
                "$GH_CONFIG_DIR/config.yml"}),
     KEYS({"GH_HOST GH_REPO GH_EDITOR GH_PAGER", KEY_KEEP})},
    {"terminal",
     .variables = KEYS({"EDITOR VISUAL PAGER MANPAGER LESS LS_COLORS NO_COLOR FORCE_COLOR CLICOLOR "
                        "CLICOLOR_FORCE COLORFGBG TERM_PROGRAM TERM_PROGRAM_VERSION VTE_VERSION "
                        "LANGUAGE",
                        KEY_KEEP})},

    /* Version managers. Their shims and links reach all over their folders. */
    {"mise",
     .files = FILES(
         {.inside = ".config/mise/config.toml",
          filter_toml,
          KEYS({"tools.*.install_env.* tools.*headers* settings.*url_replacements*", KEY_DROP},
               {"tools.* settings.* alias.* tool_alias.* plugins.* min_version", KEY_KEEP}),
          "$MISE_CONFIG_DIR/config.toml",
          "$MISE_GLOBAL_CONFIG_FILE"}),
     KEYS({"MISE_ENV MISE_*_VERSION MISE_TRUSTED_CONFIG_PATHS", KEY_KEEP}),
     "$MISE_DATA_DIR $MISE_STATE_DIR/trusted-configs", .layered = "$MISE_STATE_DIR/trusted-configs",
     .signs = "$MISE_DATA_DIR", .shows_in_use = true},
    {"asdf",
     .files =
         FILES({.inside = ".tool-versions", filter_lines, every_line, "~/.tool-versions"},
               {.inside = ".asdfrc", filter_lines, every_line, "~/.asdfrc", "$ASDF_CONFIG_FILE"}),
     KEYS({"ASDF_*_VERSION", KEY_KEEP}), "$ASDF_DATA_DIR $ASDF_DIR"},
    {"nvm", .variables = KEYS({"NVM_BIN NVM_INC", KEY_KEEP}), "$NVM_DIR"},
    {"fnm", .variables = KEYS({"FNM_ARCH FNM_MULTISHELL_PATH FNM_VERSION_FILE_STRATEGY", KEY_KEEP}),
     "$FNM_DIR"},
    {"volta", .folders = "$VOLTA_HOME"},
    {"nodenv", .variables = KEYS({"NODENV_VERSION", KEY_KEEP}), "$NODENV_ROOT"},
    {"pyenv", .variables = KEYS({"PYENV_VERSION", KEY_KEEP}), "$PYENV_ROOT"},
    {"rbenv", .variables = KEYS({"RBENV_VERSION", KEY_KEEP}), "$RBENV_ROOT"},
    {"rvm", .folders = "~/.rvm"},
    {"goenv", .variables = KEYS({"GOENV_VERSION", KEY_KEEP}), "$GOENV_ROOT"},
    {"jenv", .variables = KEYS({"JENV_VERSION", KEY_KEEP}), "$JENV_ROOT"},
    {"sdkman", .variables = KEYS({"SDKMAN_CANDIDATES_DIR SDKMAN_PLATFORM", KEY_KEEP}),
     "$SDKMAN_DIR"},
    {"rustup", .variables = KEYS({"RUSTUP_TOOLCHAIN", KEY_KEEP}), "$RUSTUP_HOME"},
    {"ghcup", .folders = "~/.ghcup"},
    {"opam", .folders = "$OPAMROOT"},

    /* Installations */
    {"java", .variables = KEYS({"JAVA_HOME", KEY_INSTALLATION}), .markers = "lib/jvm.cfg"},
    {"node", .markers = "include/node"},
    {"homebrew", .markers = "Cellar"},
    {"python", .variables = KEYS({"VIRTUAL_ENV", KEY_INSTALLATION}),
     "~/.local/bin ~/.local/lib ~/.local/pipx/venvs ~/.local/share/pipx/venvs "
     "~/.local/share/uv/python ~/.local/share/uv/tools",
     .markers = "pyvenv.cfg"},

    /* Package clients */
    {"npm", .credentials = ".npmrc etc/npmrc"},
    {"bun", .folders = "$BUN_INSTALL"},
    {"pip", .credentials = "pip.conf .pypirc"},
    {"conda",
     .variables = KEYS({"CONDA_PREFIX", KEY_INSTALLATION},
                       {"CONDA_DEFAULT_ENV CONDA_SHLVL CONDA_EXE CONDA_PYTHON_EXE", KEY_KEEP}),
     .markers = "conda-meta", .credentials = ".condarc"},
    {"cargo", .folders = "$CARGO_HOME/bin $RUSTUP_HOME", .layered = "$CARGO_HOME/bin",
     .credentials = "credentials credentials.toml"},
    {"go", .variables = KEYS({"GOROOT", KEY_INSTALLATION}), .layered = "~/go/bin",
     .markers = "pkg/tool"},
    {0},
};

bool tools_next_word(const char **list, char word[PATH_MAX])
{
    size_t length = *list ? strcspn(*list, " ") : 0;

    if (length == 0)
        return false;
    cursor_to_string(cursor_make(*list, length), word, PATH_MAX);
    *list += length + strspn(*list + length, " ");
    return true;
}

enum key_use tools_key_use(const struct tool_key *keys, const char *name, int flags)
{
    char glob[PATH_MAX];

    for (; keys && keys->names; keys++)
        FOR_EACH_WORD(glob, keys->names)
            if (fnmatch(glob, name, flags) == 0)
                return keys->use;
    return KEY_DROP;
}

static bool locate(const char *place, const char *home, bool heeds_variables, char path[PATH_MAX])
{
    size_t lead = place[0] == '~' || place[0] == '$' ? strcspn(place, "/") : 0;
    const char *start = lead == 0 ? "" : home;
    char name[64], fallback[PATH_MAX];

    if (place[0] == '$') {
        snprintf(name, sizeof(name), "%.*s", (int)lead - 1, place + 1);
        start = heeds_variables ? getenv(name) : NULL;
        start = start && start[0] ? start : NULL;
        for (size_t i = 0; i < ARRAY_SIZE(defaults) && (!start || start[0] != '/'); i++)
            if (strcmp(defaults[i].name, name) == 0)
                start =
                    locate(defaults[i].place, home, heeds_variables, fallback) ? fallback : NULL;
    }
    return start && snprintf(path, PATH_MAX, "%s%s", start, place + lead) < PATH_MAX;
}

bool tools_locate(const char *place, const char *home, char path[PATH_MAX])
{
    return locate(place, home, true, path);
}

bool tools_locate_default(const char *place, const char *home, char path[PATH_MAX])
{
    return locate(place, home, false, path);
}

const char *tools_places(const struct tool_file *file, const char *home, char word[PATH_MAX])
{
    char path[PATH_MAX];

    FOR_EACH_WORD(word, file->instead)
        if (tools_locate(word, home, path))
            return word;
    return file->places;
}

bool tools_has_sign(const struct tool *tool, const char *home, const char *folder)
{
    char sign[PATH_MAX], located[PATH_MAX], path[PATH_MAX];

    FOR_EACH_WORD(sign, tool->signs)
        if (tools_locate(sign, home, located) &&
            (located[0] == '/' || path_join(folder, located, path)) &&
            access(located[0] == '/' ? located : path, F_OK) == 0)
            return true;
    return false;
}
