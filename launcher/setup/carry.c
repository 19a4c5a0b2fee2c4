/*
 * The judge that the filters ask, and the files and variables that come of it.
 *
 * Some settings name other files. They are followed only from a file that no workload can have
 * written, or a workload could choose what the next one is shown.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/gitconfig.h"
#include "launcher/fs/globs.h"
#include "launcher/git/git.h"
#include "launcher/git/remote.h"
#include "launcher/git/tracked.h"
#include "launcher/setup/setup.h"
#include "launcher/setup/tokens.h"
#include "launcher/setup/toolchains.h"
#include "launcher/workload/environment.h"

#define INCLUDES_FOLDER "/run/fwctl/includes"

enum {
    FILES_MAX = 64,
    DEPTH_MAX = 10, /* as in git */
    KEY_MAX = 16 << 10
};

/* One file of the table, or one tool's variables. */
struct carry {
    struct filter filter;
    struct view *view;
    const struct tool_file *file; /* NULL for variables */
    const struct tool_key *keys;
    struct setup_item item;
    bool is_heard; /* there is a listener for `item` */

    const char *source; /* the file in hand, as it was named */
    bool is_trusted;    /* no workload can have written it */
    unsigned depth, file_count;

    struct strings signs; /* the settings that ask for signatures */
    bool signs_by_ssh;
    bool can_sign, can_log_in; /* by ssh's agent */

    bool has_registries, has_read_tokens;
    struct tokens tokens; /* read at the first setting that may have one */
};

static void carry_free(struct carry *carry)
{
    carry->view->plan.failed |= carry->filter.text.failed;
    buffer_free(&carry->filter.text);
    strings_free(&carry->item.files);
    strings_free(&carry->item.carried);
    strings_free(&carry->item.left_out);
    strings_free(&carry->signs);
    tokens_free(&carry->tokens);
}

static void add(struct carry *carry, struct strings *list, const char *text)
{
    carry->view->plan.failed |= !strings_contain(list, text) && !strings_add(list, text);
}

static void note(struct carry *carry, const char *name, bool is_carried)
{
    if (carry->is_heard)
        add(carry, is_carried ? &carry->item.carried : &carry->item.left_out, name);
}

static void tell(struct carry *carry, const struct setup_listener *listener)
{
    carry->item.unread = carry->filter.unread;
    if (listener)
        listener->hear(listener->context, &carry->item);
}

/* An earlier run may have had more of the project than this one has. */
static bool is_workloads(const struct view *view, const char *path)
{
    const char *project = view->launch->policy->project;
    char top[PATH_MAX];

    if (!project && tracked_find_top(view->workspace, top))
        project = top;
    return toolchains_is_workloads(view, path) ||
           (project && path_is_within(path, project) &&
            !(view->host_home && path_is_within(view->host_home, project)));
}

/* Whether the file in hand may bring in `path`. */
static bool may_name(struct carry *carry, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    view_find(carry->view, &resolved, "/", path);
    if (carry->is_trusted || toolchains_is_workloads(carry->view, resolved.real))
        return true;
    notice_printf(carry->view->launch,
                  "not carrying %s: a workload may have written %s, which names it; grant it with "
                  "--read, or name it in a file outside the project",
                  path, carry->source);
    note(carry, path, false);
    return false;
}

static void read_file(struct carry *carry, const char *path)
{
    AUTO_BUFFER struct buffer text = buffer_make(FILTER_TEXT_MAX);
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    struct view *view = carry->view;
    const char *outer = carry->source;
    bool was_trusted = carry->is_trusted;

    if (!carry->file || access(path, F_OK) < 0)
        return;
    if (carry->file_count++ == FILES_MAX)
        notice_printf(view->launch, "not carrying %s or later includes: there are too many", path);
    if (carry->file_count > FILES_MAX || carry->depth > DEPTH_MAX ||
        !view_find(view, &resolved, "/", path) || !view_read(view, "/", path, &text)) {
        note(carry, path, false);
        return;
    }
    add(carry, &carry->item.files, resolved.real);
    carry->source = path;
    carry->is_trusted &= !is_workloads(view, resolved.real);
    carry->depth++;
    carry->file->filter(&carry->filter, buffer_view(&text));
    carry->depth--;
    carry->source = outer;
    carry->is_trusted = was_trusted;
}

/* Filters a file by itself, to stand at `inside`. False if nothing is left of it. */
static bool carry_apart(struct carry *carry, const char *path, const char *inside)
{
    struct buffer outer = carry->filter.text, *text = &carry->filter.text;
    bool has_text;

    *text = buffer_make(FILTER_TEXT_MAX);
    carry->filter.section[0] = '\0';
    read_file(carry, path);
    has_text = buffer_length(text) > 0;
    if (has_text)
        plan_add_bytes(&carry->view->plan, MOUNT_TEXT, inside, buffer_view(text));
    outer.failed |= text->failed;
    buffer_free(text);
    *text = outer;
    carry->filter.section[0] = '\0';
    return has_text;
}

/* git-config(1), "Conditional includes": the whole pattern that a gitdir condition stands for. */
static bool expand_gitdir(const struct view *view, const char *folder, struct cursor condition,
                          char pattern[PATH_MAX])
{
    const char *start = "**", *end = "";

    if (cursor_skip_prefix(&condition, "~/"))
        start = view->host_home;
    else if (cursor_skip_prefix(&condition, "./"))
        start = folder;
    else if (cursor_skip_prefix(&condition, "/"))
        start = "";
    if (cursor_at_end(&condition))
        end = "**";
    else if (cursor_skip_suffix(&condition, "/"))
        end = "/**";
    return start &&
           snprintf(pattern, PATH_MAX, "%s/%.*s%s", start, CURSOR_PRINT(condition), end) < PATH_MAX;
}

static bool is_our_gitdir(const struct view *view, const char *pattern, bool is_caseless)
{
    char top[PATH_MAX], folder[PATH_MAX];

    return path_join(tracked_find_top(view->workspace, top) ? top : view->workspace, ".git",
                     folder) &&
           gitignore_glob_matches(cursor_from_string(pattern),
                                  cursor_from_string(view->repository ?: folder), is_caseless);
}

/*
 * What holds for the workspace takes the setting's place. A condition that may come to hold inside,
 * on another branch or in another repository, is left for git to judge.
 */
static bool include_git(struct carry *carry, const char *folder, struct setting *setting)
{
    struct cursor condition = cursor_from_string(setting->name);
    bool holds = !cursor_skip_prefix(&condition, "includeif.");
    bool is_caseless = cursor_skip_prefix(&condition, "gitdir/i:");
    char path[PATH_MAX], pattern[PATH_MAX];
    struct view *view = carry->view;

    cursor_skip_suffix(&condition, ".path");
    if (is_caseless || cursor_skip_prefix(&condition, "gitdir:")) {
        if (!expand_gitdir(view, folder, condition, pattern))
            return false;
        holds = is_our_gitdir(view, pattern, is_caseless);
        if (!holds && !is_caseless && pattern[0] == '/' && !toolchains_is_workloads(view, pattern))
            return false;
        snprintf(setting->name, sizeof(setting->name), "includeif.gitdir%s:%.4000s.path",
                 is_caseless ? "/i" : "", pattern);
    }
    if (!git_locate(view, folder, setting->value, path) || !may_name(carry, path))
        return false;
    if (holds)
        read_file(carry, path);
    snprintf(setting->value, sizeof(setting->value), INCLUDES_FOLDER "/%u", carry->file_count);
    return !holds && carry_apart(carry, path, setting->value);
}

/* ssh_config(5): globs, which start beside the user's own file. */
static void include_globs(struct carry *carry, const char *list)
{
    struct cursor rest = cursor_from_string(list), word;
    char written[PATH_MAX], folder[PATH_MAX], pattern[PATH_MAX];

    while (cursor_take_word(&rest, &word)) {
        glob_t found = {0};

        if (cursor_skip_prefix(&word, "\""))
            cursor_skip_suffix(&word, "\"");
        if (!cursor_to_string(word, written, sizeof(written)) ||
            !tools_locate("~/.ssh", carry->view->host_home, folder) ||
            !git_locate(carry->view, folder, written, pattern) || !may_name(carry, pattern))
            continue;
        carry->view->plan.failed |= glob(pattern, 0, NULL, &found) == GLOB_NOSPACE;
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (may_name(carry, found.gl_pathv[i]))
                read_file(carry, found.gl_pathv[i]);
        globfree(&found);
    }
}

static bool include(struct carry *carry, struct setting *setting)
{
    char folder[PATH_MAX];

    path_parent(carry->source, folder);
    if (carry->file->filter == filter_git)
        return include_git(carry, folder, setting);
    include_globs(carry, setting->value);
    return false;
}

/* A relative path is in whichever repository git runs in. False if the value is one. */
static bool locate_named(struct carry *carry, const char *value, char path[PATH_MAX])
{
    return (value[0] == '/' || value[0] == '~' || value[0] == ':') &&
           git_locate(carry->view, carry->view->workspace, value, path) && may_name(carry, path);
}

static void show_named(struct carry *carry, const char *value)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char path[PATH_MAX], config[PATH_MAX];
    struct view *view = carry->view;

    if (!locate_named(carry, value, path) || !view_find_source(view, &resolved, "/", path))
        return;
    toolchains_show(view, path);
    /* A folder of templates may have settings for each new repository. */
    if (S_ISDIR(resolved.mode) && !toolchains_is_workloads(view, resolved.real) &&
        plan_find(&view->plan, MOUNT_INSTALLED, resolved.real) &&
        path_join(resolved.real, "config", config) &&
        !strings_contain(&carry->item.files, config) && access(config, F_OK) == 0) {
        resolved_path_free(&resolved);
        if (view_find(view, &resolved, "/", config) && resolved.links.count == 0 &&
            !carry_apart(carry, config, config))
            view_hide(view, "/", config);
    }
}

/*
 * The setting may name the private key, which is never opened: an agent signs, given the other.
 * False if it is neither a file, a public key, nor a GPG key's id or address.
 */
static bool use_public_key(struct carry *carry, struct setting *setting)
{
    static const struct tool_key forms[] = {{"key::* ssh-* */* *.pub *@*", KEY_KEEP}, {0}};
    AUTO_BUFFER struct buffer text = buffer_make(KEY_MAX);
    struct cursor name = cursor_from_string(setting->value), id = name, rest, type, key;
    char named[PATH_MAX], path[PATH_MAX];

    cursor_skip_prefix(&id, "0x");
    cursor_skip_suffix(&id, "!");
    if (strchr(setting->value, '\n') ||
        (!cursor_all(id, byte_is_hex) && tools_key_use(forms, setting->value, 0) == KEY_DROP))
        return false;
    cursor_skip_suffix(&name, ".pub");
    if (snprintf(named, sizeof(named), "%.*s.pub", CURSOR_PRINT(name)) >= PATH_MAX ||
        !locate_named(carry, named, path) || !view_read(carry->view, "/", path, &text))
        return true;
    rest = buffer_view(&text);
    if (cursor_take_word(&rest, &type) && byte_is_letter(type.data[0]) &&
        cursor_take_word(&rest, &key))
        snprintf(setting->value, sizeof(setting->value), "key::%.*s %.*s", CURSOR_PRINT(type),
                 CURSOR_PRINT(key));
    return true;
}

static void note_signing(struct carry *carry, const struct setting *setting)
{
    static const struct tool_key off[] = {{"false no off 0", KEY_KEEP}, {0}};

    for (size_t i = 0; i < carry->signs.count; i++)
        if (strcmp(carry->signs.items[i], setting->name) == 0)
            strings_remove(&carry->signs, i);
    if (setting->value[0] && tools_key_use(off, setting->value, FNM_CASEFOLD) == KEY_DROP)
        add(carry, &carry->signs, setting->name);
}

/* Such a one may be GnuPG's agent. fwctl's own have a `text`. */
static bool has_host_socket(const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_SOCKET && !plan->mounts[i].text)
            return true;
    return false;
}

static void advise_on_signing(const struct carry *carry)
{
    const struct view *view = carry->view;

    if (carry->signs.count == 0 || view->workspace_kind == MOUNT_READ ||
        view->launch->only_reads_kept ||
        (carry->signs_by_ssh ? carry->can_sign : has_host_socket(&view->plan)))
        return;
    notice_printf(view->launch,
                  "%s is set and your key stays outside, so git will fail to sign; %sadd "
                  "`ssh: {sign: [git]}` to the policy, or commit with --no-gpg-sign",
                  carry->signs.items[0],
                  carry->signs_by_ssh ? "" : "sign with gpg.format=ssh and ");
}

/* With no key to log in with, that would only spoil a URL that works. */
static bool turns_https_to_ssh(const struct setting *setting)
{
    struct cursor base = cursor_from_string(setting->name), host;

    if (!cursor_skip_prefix(&base, "url.") ||
        fnmatch("*.*insteadof", setting->name, FNM_CASEFOLD) != 0 ||
        fnmatch("http*://*", setting->value, 0) != 0 || !cursor_take_until(&base, ':', &host))
        return false;
    /* Without "//", it is the form of scp. */
    return cursor_skip_prefix(&base, "//") ? cursor_skip_suffix(&host, "ssh")
                                           : !cursor_contains(host, '/');
}

static bool show_installation(struct carry *carry, const char *folder)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char bin[PATH_MAX];

    if (folder[0] != '/' || !path_join(folder, "bin", bin))
        return false;
    toolchains_show_bin(carry->view, bin);
    return view_find(carry->view, &resolved, "/", bin) && view_shows(carry->view, resolved.real);
}

/* A client that reads "${NAME}" from its environment gets the placeholder of that secret. */
static bool use_placeholder(const struct carry *carry, struct setting *setting)
{
    const struct secrets *secrets = &carry->view->launch->policy->secrets;
    struct cursor name = cursor_from_string(setting->value);

    if (!cursor_skip_prefix(&name, "${") || !cursor_skip_suffix(&name, "}"))
        return false;
    for (size_t i = 0; i < secrets->count; i++)
        if (cursor_equals(name, secrets->items[i].env))
            return cursor_to_string(cursor_from_string(secrets->items[i].placeholder),
                                    setting->value, sizeof(setting->value));
    return false;
}

static bool carry_for_packages(struct carry *carry, enum key_use use, struct setting *setting)
{
    struct view *view = carry->view;

    if (!carry->has_read_tokens && tokens_may_be_in(use, setting)) {
        view->plan.failed |= !tokens_find(&carry->tokens, view->host_home, false);
        view->has_tokens = carry->has_read_tokens = true;
    }
    return tokens_carry(&carry->tokens, &view->launch->policy->secrets, use, carry->is_trusted,
                        setting);
}

static bool judge(struct filter *filter, struct setting *setting)
{
    struct carry *carry = CONTAINER_OF(filter, struct carry, filter);
    enum key_use use = tools_key_use(carry->keys, setting->name, carry->file ? FNM_CASEFOLD : 0);
    bool is_carried;

    if (!filter_clean_name(setting->name)) {
        note(carry, "a setting with a credential in its name", false);
        return false;
    }
    git_remote_mend_key(carry->view->launch->policy, setting->name, sizeof(setting->name));
    if (!carry->can_log_in && turns_https_to_ssh(setting))
        use = KEY_DROP;
    if (use == KEY_INCLUDE)
        return carry->file && include(carry, setting);
    if (use == KEY_TOKEN && use_placeholder(carry, setting))
        is_carried = true;
    else if (carry->has_registries && use != KEY_INSTALLATION)
        is_carried = carry_for_packages(carry, use, setting);
    else if (use == KEY_SIGNING_KEY)
        is_carried = use_public_key(carry, setting);
    else
        is_carried = use != KEY_DROP && use != KEY_TOKEN && filter_clean(setting) &&
                     (use != KEY_INSTALLATION || show_installation(carry, setting->value));
    note(carry, setting->name, is_carried);
    if (is_carried && use == KEY_PATH)
        show_named(carry, setting->value);
    if (is_carried && use == KEY_SIGNS)
        note_signing(carry, setting);
    if (is_carried && use == KEY_SIGNING_FORMAT)
        carry->signs_by_ssh = strcmp(setting->value, "ssh") == 0;
    return is_carried;
}

/* Release 964f878 left the user's name and address in a kept home, where they would now win. */
static void remove_old_identity(const char *folder, const char *name)
{
    AUTO_BUFFER struct buffer text = buffer_make(KEY_MAX);
    AUTO_CLOSE int home = path_open(AT_FDCWD, folder);
    AUTO_CLOSE int fd = path_open(home, name);
    struct cursor rest, line;
    struct error ignored;

    if (!path_read_located(fd, &text, &ignored))
        return;
    rest = buffer_view(&text);
    if (cursor_skip_prefix(&rest, "[user]\n\tname = \"") && cursor_take_until(&rest, '\n', &line) &&
        cursor_skip_prefix(&rest, "\temail = \"") && cursor_take_until(&rest, '\n', &line) &&
        cursor_at_end(&rest))
        unlinkat(home, name, 0);
}

static void put_in_home(struct carry *carry)
{
    AUTO_BUFFER struct buffer own = buffer_make(PATH_MAX);
    const struct tool_file *file = carry->file;
    struct view *view = carry->view;
    const struct mount *kept = file->beneath && view->host_home
                                   ? plan_find(&view->plan, MOUNT_HOME, view->host_home)
                                   : NULL;

    if (kept) {
        remove_old_identity(kept->text, file->inside);
        buffer_printf(&own, "# This file is kept, and overrides ~/%s.\n", file->beneath);
        home_seed(view, file->inside, &own);
    }
    home_put(view, kept ? file->beneath : file->inside, buffer_view(&carry->filter.text));
}

/* One may lie in a folder that a setting has brought in, as in a checkout of dotfiles. */
static void hide_originals(struct carry *carry)
{
    struct view *view = carry->view;

    for (size_t i = 0; carry->file->filter != filter_patterns && i < carry->item.files.count; i++) {
        const char *path = carry->item.files.items[i];
        const struct mount *shown = plan_find(&view->plan, MOUNT_INSTALLED, path);

        if (shown && view->host_home && path_is_within(shown->path, view->host_home) &&
            !toolchains_is_workloads(view, path))
            view_hide(view, "/", path);
    }
}

static void carry_file(struct carry *carry, const struct strings *environment)
{
    char chosen[PATH_MAX], place[PATH_MAX], located[PATH_MAX], path[PATH_MAX];
    struct view *view = carry->view;
    const struct policy *policy = view->launch->policy;
    bool has_whole_agent =
        !policy_has_ssh_agent(policy) && environment_get(environment, "SSH_AUTH_SOCK");

    carry->can_sign = has_whole_agent || strings_contain(&policy->ssh.sign, "git");
    carry->can_log_in = has_whole_agent || policy->ssh.hosts.count > 0;
    FOR_EACH_WORD(place, tools_places(carry->file, view->host_home, chosen))
        if (tools_locate(place, view->host_home, located) &&
            (located[0] == '/' || path_join(view->workspace, located, path)))
            read_file(carry, located[0] == '/' ? located : path);
    if (buffer_length(&carry->filter.text) > 0)
        put_in_home(carry);
    hide_originals(carry);
    advise_on_signing(carry);
}

static struct carry carry_make(struct view *view, const struct tool *tool,
                               const struct tool_file *file, const struct setup_listener *listener)
{
    return (struct carry){.filter = {.judge = judge, .text = buffer_make(FILTER_TEXT_MAX)},
                          .view = view,
                          .file = file,
                          .keys = file ? file->keys : tool->variables,
                          .item = {.tool = tool->name, .inside = file ? file->inside : NULL},
                          .is_heard = listener,
                          .has_registries = tool->has_registries,
                          .is_trusted = true};
}

void setup_plan_files(struct view *view, const struct strings *environment,
                      const struct setup_listener *listener)
{
    for (const struct tool *tool = tools; tool->name; tool++) {
        for (const struct tool_file *file = tool->files; file && file->inside; file++) {
            CLEANUP(carry_free) struct carry carry = carry_make(view, tool, file, listener);

            carry_file(&carry, environment);
            tell(&carry, listener);
        }
    }
    /* A project's own file may name a variable that has one. */
    if (view->has_tokens || access(".npmrc", F_OK) == 0)
        setup_advise_on_tokens(view);
}

/* The policy's own variables win. */
static void set_variable(struct carry *carry, struct strings *environment, const char *name,
                         const char *value)
{
    if (!environment_get(environment, name))
        carry->view->plan.failed |= !environment_set(environment, name, value);
}

/* Has the tool find a folder that is shown, if a variable has moved it. */
static void point_to(struct carry *carry, struct strings *environment, const char *place)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    char path[PATH_MAX], usual[PATH_MAX];
    struct view *view = carry->view;

    if (place[0] != '$' || !tools_locate(place, view->host_home, path) ||
        !tools_locate_default(place, view->host_home, usual) ||
        (strcmp(path, usual) == 0 && !getenv(place + 1)) ||
        !view_find(view, &resolved, "/", path) || !view_shows(view, resolved.real))
        return;
    if (!strchr(place, '/')) {
        set_variable(carry, environment, place + 1, path);
        note(carry, place + 1, true);
    } else if (!view->launch->policy->filesystem.home) {
        /* The rest of the variable's folder is not shown, and the tool must be able to write it. */
        plan_add_text(&view->plan, MOUNT_LINK, usual, resolved.real);
    }
}

static void pass_variables(struct carry *carry, struct strings *environment)
{
    struct setting setting;
    char name[128];

    for (char **variable = environ; carry->keys && variable && *variable; variable++) {
        struct cursor value = cursor_from_string(*variable), key;

        if (cursor_take_until(&value, '=', &key) && cursor_to_string(key, name, sizeof(name)) &&
            tools_key_use(carry->keys, name, 0) != KEY_DROP &&
            filter_ask(&carry->filter, name, value, &setting))
            set_variable(carry, environment, name, setting.value);
    }
}

void setup_plan_variables(struct view *view, struct strings *environment,
                          const struct setup_listener *listener)
{
    char place[PATH_MAX];

    for (const struct tool *tool = tools; tool->name; tool++) {
        CLEANUP(carry_free) struct carry carry = carry_make(view, tool, NULL, listener);

        if (tool->shows_in_use && tools_has_sign(tool, view->host_home, view->workspace))
            toolchains_show_folders(view, tool);
        pass_variables(&carry, environment);
        FOR_EACH_WORD(place, tool->folders)
            point_to(&carry, environment, place);
        tell(&carry, listener);
    }
}
