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
    {"PNPM_HOME", "$XDG_DATA_HOME/pnpm"},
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

static const struct tool_key npm_keys[] = {
    {"registry", KEY_REGISTRY},
    {"@*:registry", KEY_EXTRA_REGISTRY},
    {"_authtoken //*:_authtoken username //*:username", KEY_TOKEN},
    {"_password //*:_password", KEY_TOKEN_BASE64},
    {"_auth //*:_auth", KEY_LOGIN_BASE64},
    {"otp", KEY_DROP},
    {"access audit-level before cpu include init-* init.* install-strategy libc loglevel "
     "lockfile-version message minimum-release-age* node-linker omit os *hoist-pattern* "
     "package-import-method replace-registry-host resolution-mode save-* scope tag tag-* "
     "version-* virtual-store-dir",
     KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

static const struct tool_key yarn_keys[] = {
    {"registry npmregistryserver", KEY_REGISTRY},
    {"@*:registry npmscopes.*.npmregistryserver", KEY_EXTRA_REGISTRY},
    {"*npmauthtoken", KEY_TOKEN},
    {"nodelinker save-prefix defaultsemverrangeprefix init-*", KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

static const struct tool_key pip_keys[] = {
    {"*.index[-_]url", KEY_REGISTRY},
    {"*.extra[-_]index[-_]url *.find[-_]links", KEY_EXTRA_REGISTRY},
    {"*.trusted[-_]host *[-_]binary *.no[-_]* *.require[-_]* *.format *.progress[-_]bar *.pre "
     "*.upgrade[-_]strategy *.use[-_]feature",
     KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

/* In pyproject.toml, each starts with "tool.uv.". */
static const struct tool_key uv_keys[] = {
    {"*extra-index-url *find-links *index.url tool.poetry.source.url", KEY_EXTRA_REGISTRY},
    {"*index-url", KEY_REGISTRY},
    {"*index.name", KEY_ID},
    {"*index.default", KEY_REPLACES},
    {"index.authenticate index.format *-strategy *resolution *prerelease *exclude-newer *link-mode "
     "python-preference python-downloads *-package required-version",
     KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

static const struct tool_key conda_keys[] = {
    {"channels channel_alias default_channels custom_*channels.* mirrored_channels.*",
     KEY_EXTRA_REGISTRY},
    {"channel_priority create_default_packages pinned_packages solver subdir", KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

static const struct tool_key cargo_keys[] = {
    {"registries.*.token", KEY_TOKEN},
    {"registries.*.index source.*.registry", KEY_EXTRA_REGISTRY},
    {"source.crates-io.replace-with", KEY_REPLACES},
    {"alias.* build.* cargo-new.* profile.* *credential-provider* registry.default resolver.* "
     "registries.*.protocol source.* target.* term.*",
     KEY_KEEP},
    {"env.*", KEY_DROP},
    {"*", KEY_SWITCH},
    {0},
};

static const struct tool_key go_keys[] = {
    {"GOROOT", KEY_INSTALLATION},
    {"GOPROXY", KEY_REGISTRY},
    {"GOPRIVATE GONOPROXY", KEY_MODULE_HOSTS},
    {"GONOSUMDB GOSUMDB GOINSECURE GOFLAGS GOTOOLCHAIN GOVCS GO111MODULE GOEXPERIMENT GOOS GOARCH "
     "GOAMD64 CGO_ENABLED",
     KEY_KEEP},
    {0},
};

static const struct tool_key maven_keys[] = {
    {"server.*.username server.*.password server.*.httpheaders.property.value", KEY_TOKEN},
    {"mirror.*.url repository.*.url pluginrepository.*.url", KEY_EXTRA_REGISTRY},
    {"mirror.*.mirrorof", KEY_MIRROR_OF},
    {"proxy.* settings.proxies.*", KEY_DROP},
    {"*.id *.httpheaders.property.name *.layout *policy profile.*.activation.* "
     "*.properties.maven.* settings.activeprofiles.* settings.plugingroups.*",
     KEY_KEEP},
    {"*", KEY_SWITCH},
    {0},
};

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
    {"npm",
     .files =
         FILES({.inside = ".npmrc",
                filter_npmrc,
                npm_keys,
                "~/.npmrc",
                "$npm_config_userconfig $NPM_CONFIG_USERCONFIG",
                .project = ".npmrc"},
               {.inside = ".config/pnpm/rc", filter_npmrc, npm_keys, "$XDG_CONFIG_HOME/pnpm/rc"}),
     KEYS({"npm_config_registry NPM_CONFIG_REGISTRY", KEY_REGISTRY},
          {"npm_config_@*:registry", KEY_EXTRA_REGISTRY}, {"npm_config_//*:_authToken", KEY_TOKEN}),
     .credentials = ".npmrc etc/npmrc", .programs = "npm npx", .signs = "package.json",
     .caches = "~/.npm", .has_registries = true},
    /* Left to itself, it would make a store in the project, and refuse the modules from outside. */
    {"pnpm", .programs = "pnpm", .signs = "pnpm-lock.yaml pnpm-workspace.yaml",
     .caches = "$PNPM_HOME/store ~/.cache/pnpm",
     .sets = "npm_config_store_dir=$PNPM_HOME/store pnpm_config_store_dir=$PNPM_HOME/store"},
    {"yarn",
     .files =
         FILES({.inside = ".yarnrc", filter_yarnrc, yarn_keys, "~/.yarnrc", .project = ".yarnrc"},
               {.inside = ".yarnrc.yml",
                filter_yaml,
                yarn_keys,
                "~/.yarnrc.yml",
                .project = ".yarnrc.yml"}),
     KEYS({"YARN_REGISTRY YARN_NPM_REGISTRY_SERVER", KEY_REGISTRY}), .programs = "yarn",
     .signs = "yarn.lock", .caches = "~/.cache/yarn ~/.yarn/berry", .has_registries = true},
    {"bun",
     .files = FILES({.inside = ".bunfig.toml",
                     filter_toml,
                     KEYS({"install.*.token install.*.username install.*.password", KEY_TOKEN},
                          {"install.registry install.registry.url", KEY_REGISTRY},
                          {"install.scopes.*", KEY_EXTRA_REGISTRY},
                          {"install.linker install.auto", KEY_KEEP}, {"*", KEY_SWITCH}),
                     "~/.bunfig.toml",
                     .project = "bunfig.toml"}),
     KEYS({"BUN_CONFIG_REGISTRY", KEY_REGISTRY}), "$BUN_INSTALL", .programs = "bun bunx",
     .signs = "bun.lock bun.lockb bunfig.toml", .caches = "~/.cache/bun",
     .sets = "BUN_INSTALL_CACHE_DIR=~/.cache/bun", .has_registries = true},
    {"pip",
     .files = FILES({.inside = ".pip/pip.conf", filter_ini, pip_keys, "~/.pip/pip.conf"},
                    {.inside = ".config/pip/pip.conf",
                     filter_ini,
                     pip_keys,
                     "$XDG_CONFIG_HOME/pip/pip.conf",
                     "$PIP_CONFIG_FILE"}),
     KEYS({"PIP_INDEX_URL", KEY_REGISTRY},
          {"PIP_EXTRA_INDEX_URL PIP_FIND_LINKS", KEY_EXTRA_REGISTRY},
          {"PIP_TRUSTED_HOST PIP_NO_* PIP_REQUIRE_* PIP_DISABLE_* PIP_*_BINARY PIP_PRE", KEY_KEEP}),
     .credentials = "pip.conf .pypirc", .programs = "pip pip3*",
     .signs = "requirements.txt pyproject.toml setup.py", .caches = "~/.cache/pip",
     .has_registries = true},
    {"uv",
     .files = FILES({.inside = ".config/uv/uv.toml",
                     filter_toml,
                     uv_keys,
                     "$XDG_CONFIG_HOME/uv/uv.toml",
                     "$UV_CONFIG_FILE",
                     .project = "uv.toml pyproject.toml"}),
     KEYS({"UV_INDEX_*_USERNAME UV_INDEX_*_PASSWORD", KEY_TOKEN},
          {"UV_INDEX_URL UV_DEFAULT_INDEX", KEY_REGISTRY},
          {"UV_INDEX UV_EXTRA_INDEX_URL UV_FIND_LINKS", KEY_EXTRA_REGISTRY},
          {"UV_*_STRATEGY UV_EXCLUDE_NEWER UV_FROZEN UV_LOCKED UV_NATIVE_TLS UV_NO_* UV_OFFLINE "
           "UV_PRERELEASE UV_PYTHON UV_PYTHON_DOWNLOADS UV_RESOLUTION UV_SYSTEM_CERTS",
           KEY_KEEP}),
     .programs = "uv uvx", .signs = "uv.lock uv.toml pyproject.toml requirements.txt",
     .caches = "~/.cache/uv", .has_registries = true},
    {"conda",
     .files = FILES({.inside = ".condarc", filter_yaml, conda_keys, "~/.condarc", "$CONDARC"},
                    {.inside = ".conda/condarc", filter_yaml, conda_keys, "~/.conda/condarc"},
                    {.inside = ".conda/.condarc", filter_yaml, conda_keys, "~/.conda/.condarc"},
                    {.inside = ".config/conda/.condarc",
                     filter_yaml,
                     conda_keys,
                     "$XDG_CONFIG_HOME/conda/.condarc"},
                    {.inside = ".mambarc", filter_yaml, conda_keys, "~/.mambarc", "$MAMBARC"}),
     KEYS({"CONDA_PREFIX", KEY_INSTALLATION},
          {"CONDA_CHANNEL_ALIAS CONDA_CHANNELS CONDA_DEFAULT_CHANNELS", KEY_EXTRA_REGISTRY},
          {"CONDA_DEFAULT_ENV CONDA_SHLVL CONDA_EXE CONDA_PYTHON_EXE", KEY_KEEP}),
     .markers = "conda-meta", .credentials = ".condarc", .programs = "conda mamba micromamba",
     .signs = "environment.yml conda-lock.yml", .caches = "~/.conda/pkgs",
     .sets = "CONDA_PKGS_DIRS=~/.conda/pkgs", .has_registries = true},
    {"cargo",
     .files =
         FILES({.inside = ".cargo/config.toml",
                filter_toml,
                cargo_keys,
                "$CARGO_HOME/config.toml",
                .project = ".cargo/config.toml .cargo/config"},
               {.inside = ".cargo/config", filter_toml, cargo_keys, "$CARGO_HOME/config"},
               {.inside = ".cargo/credentials", filter_toml, cargo_keys, "$CARGO_HOME/credentials"},
               {.inside = ".cargo/credentials.toml",
                filter_toml,
                cargo_keys,
                "$CARGO_HOME/credentials.toml"}),
     KEYS({"CARGO_REGISTRIES_*_TOKEN", KEY_TOKEN}, {"CARGO_REGISTRIES_*_INDEX", KEY_EXTRA_REGISTRY},
          {"CARGO_*_CREDENTIAL_PROVIDER* CARGO_REGISTRY_DEFAULT CARGO_NET_* CARGO_PROFILE_* "
           "CARGO_INCREMENTAL RUSTFLAGS RUST_BACKTRACE",
           KEY_KEEP}),
     "$CARGO_HOME/bin $RUSTUP_HOME", .layered = "$CARGO_HOME/bin",
     .credentials = "credentials credentials.toml", .programs = "cargo", .signs = "Cargo.toml",
     .caches = "~/.cargo/registry ~/.cargo/git", .has_registries = true},
    {"go",
     .files = FILES(
         {.inside = ".config/go/env", filter_npmrc, go_keys, "$XDG_CONFIG_HOME/go/env", "$GOENV"}),
     go_keys, .layered = "~/go/bin", .markers = "pkg/tool", .programs = "go",
     .signs = "go.mod go.work", .caches = "~/go/pkg ~/.cache/go-build", .has_registries = true},
    {"maven",
     .files = FILES({.inside = ".m2/settings.xml",
                     filter_xml,
                     maven_keys,
                     "~/.m2/settings.xml",
                     .project = "pom.xml"}),
     .programs = "mvn mvnw", .signs = "pom.xml", .caches = "~/.m2/repository ~/.m2/wrapper",
     .has_registries = true},
    {"netrc",
     .files =
         FILES({.inside = ".netrc", filter_netrc, KEYS({"*", KEY_TOKEN}), "~/.netrc", "$NETRC"}),
     .has_registries = true},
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
