#include "fwctl/editing/init_devcontainer.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/jsonc.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"

#define FEATURE        DEVCONTAINER "/fwctl"
#define COPIED_PROGRAM FEATURE "/fwctl" /* for the Feature's own gate */

#define NEW_CONFIGURATION                                                                          \
    "{\n  \"image\": \"mcr.microsoft.com/devcontainers/base:bookworm\",\n"                         \
    "  \"remoteUser\": \"vscode\"\n}\n"

static void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->change_count; i++) {
        edit_file_close(&plan->changes[i].file);
        buffer_free(&plan->changes[i].content);
        free(plan->changes[i].name);
    }
    free(plan->changes);
    json_decref(plan->variables);
    json_decref(plan->guarded);
    strings_free(&plan->problems);
    strings_free(&plan->notes);
    strings_free(&plan->passed_in);
    editor_free(&plan->policy);
}

static bool plan_start(struct plan *plan, struct error *error)
{
    if (!getcwd(plan->project, sizeof(plan->project)))
        return error_errno(error, "cannot find the working folder");
    plan->variables = json_object();
    plan->guarded = json_object();
    for (char **entry = environ; *entry; entry++)
        if (strchr(*entry, '='))
            json_object_setn_new(plan->variables, *entry, strcspn(*entry, "="),
                                 json_string(strchr(*entry, '=') + 1));
    if (json_object_set_new(plan->variables, "localWorkspaceFolder",
                            json_string_nocheck(plan->project)) < 0 ||
        json_object_set_new(plan->variables, "localWorkspaceFolderBasename",
                            json_string_nocheck(path_name(plan->project))) < 0)
        return error_no_memory(error);
    return true;
}

PRINTF(3, 0)
static void add_line(struct plan *plan, struct strings *lines, const char *format,
                     va_list arguments)
{
    AUTO_BUFFER struct buffer line = buffer_make(2 * JSONC_MAX);

    if (lines == &plan->problems && plan->name)
        buffer_printf(&line, "%s: ", plan->name);
    buffer_vprintf(&line, format, arguments);
    if (!strings_contain(lines, buffer_string(&line)))
        plan->failed |= !strings_add(lines, buffer_string(&line));
}

void plan_problem(struct plan *plan, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_line(plan, &plan->problems, format, arguments);
    va_end(arguments);
}

void plan_note(struct plan *plan, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_line(plan, &plan->notes, format, arguments);
    va_end(arguments);
}

bool plan_file(struct plan *plan, const char *name, const struct cursor *content, bool is_fwctls,
               struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};
    AUTO_FREE char *copy = strdup(name);
    struct file_change *change;

    for (size_t i = 0; i < plan->change_count; i++)
        if (strcmp(plan->changes[i].name, name) == 0)
            return true;
    if (!copy)
        return error_no_memory(error);
    if (!edit_file_open(&file, copy, false, error))
        return false;
    if (content ? file.exists && cursor_same(*content, buffer_view(&file.content)) : !file.exists)
        return true;
    change = ARRAY_PUSH(plan->changes, plan->change_count);
    if (!change)
        return error_no_memory(error);
    *change = (struct file_change){STEAL(copy), file, buffer_make(INT32_MAX), !content, is_fwctls};
    file = (struct edit_file){0};
    if (content)
        buffer_append_cursor(&change->content, *content);
    return !change->content.failed || error_no_memory(error);
}

/* A cloned project could have a link there, to any folder of the user's. */
static bool check_folder(const char *path, struct error *error)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return error_errno(error, "cannot look at %s", path);
    return S_ISDIR(status.st_mode) ||
           error_set(error, "%s is a link or a file, and not a folder; move it away", path);
}

static bool make_folder(const char *path, struct strings *made, struct error *error)
{
    if (mkdir(path, 0777) == 0)
        return strings_add(made, path) || error_no_memory(error);
    return errno == EEXIST ? check_folder(path, error)
                           : error_errno(error, "cannot make the folder %s", path);
}

/* Those that were filled stay. */
static void remove_empty_folders(struct strings *made)
{
    for (size_t i = made->count; i-- > 0;)
        rmdir(made->items[i]);
    strings_free(made);
}

static int is_glob_fault(UNUSED const char *path, int code)
{
    return !path_is_absent(code);
}

/* With a bracket in the name, glob lists each folder, and so reports one that it cannot. */
static bool find_configurations(glob_t *paths, struct error *error)
{
    int result = glob(DEVCONTAINER "/{,*/}devcontainer.jso[n]", GLOB_BRACE, is_glob_fault, paths);

    return result == 0 || result == GLOB_NOMATCH ||
           error_errno(error, "cannot look for a devcontainer.json in " DEVCONTAINER);
}

/* Makes it the configuration at hand. `*text` lasts as long as `file`. */
static json_t *open_configuration(struct plan *plan, const char *name, struct edit_file *file,
                                  struct cursor *text, struct error *error)
{
    char path[PATH_MAX];
    json_t *config;

    plan->name = name;
    if (!path_join(plan->project, name, path)) {
        error_set(error, "the path of %s is too long", name);
        return NULL;
    }
    path_parent(path, plan->folder);
    if (!check_folder(plan->folder, error) || !edit_file_open(file, name, false, error))
        return NULL;
    *text = file->exists ? buffer_view(&file->content) : cursor_from_string(NEW_CONFIGURATION);
    config = jsonc_parse(*text, error);
    if (!config)
        error_wrap(error, "cannot read %s", name);
    return config;
}

static bool plan_feature(struct plan *plan, struct strings *made, struct error *error)
{
    char path[PATH_MAX];

    if (!init_feature_files->name)
        return error_set(error, "this build lacks the Feature; copy it from deploy/devcontainer");
    if (!make_folder(FEATURE, made, error))
        return false;
    for (const struct init_file *file = init_feature_files + 1; file->name; file++) {
        struct cursor text = cursor_from_string(file->text);

        path_join(DEVCONTAINER, file->name, path);
        if (!plan_file(plan, path, &text, true, error))
            return false;
    }
    return true;
}

static bool plan_configuration(struct plan *plan, const struct project *project, const char *name,
                               struct strings *made, struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};
    AUTO_BUFFER struct buffer changed = buffer_make(JSONC_MAX);
    struct cursor text;
    json_auto_t *config = open_configuration(plan, name, &file, &text, error);

    if (!config)
        return false;
    /* Only once, so that what the user takes out stays out. */
    if (!config_starts_gate(config) || !plan->keeps_policy) {
        carry_preset(plan, "vscode");
        for (size_t i = 0; i < project->agent_count; i++)
            carry_preset(plan, project->agents[i].preset);
    }
    if (!config_fence(plan, config, error))
        return false;
    if (!jsonc_rewrite(text, config, &changed, error))
        return error_wrap(error, "cannot change %s", name);
    text = buffer_view(&changed);
    return (json_object_get(config, "dockerComposeFile") || plan_feature(plan, made, error)) &&
           plan_file(plan, name, &text, false, error);
}

static bool has_line(struct cursor text, struct cursor wanted)
{
    for (struct cursor line; cursor_take_field(&text, '\n', &line);)
        if (cursor_same(line, wanted))
            return true;
    return false;
}

/* The link leads to a folder of this user's, on this machine. */
static bool plan_gitignore(struct plan *plan, struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};
    struct cursor text;

    if (!edit_file_open(&file, DEVCONTAINER "/.gitignore", false, error))
        return false;
    text = buffer_view(&file.content);
    if (has_line(text, cursor_from_string("/.fwctl")) ||
        has_line(text, cursor_from_string("/.fwctl\r")))
        return true;
    buffer_printf(&file.content, "%s/.fwctl\n",
                  text.length == 0 || cursor_skip_suffix(&text, "\n") ? "" : "\n");
    text = buffer_view(&file.content);
    return plan_file(plan, file.name, &text, false, error);
}

static bool plan_policy(struct plan *plan, const struct edit_file *file, struct buffer *text,
                        struct error *error)
{
    struct policy *policy;
    struct cursor content;

    editor_write(&plan->policy, text);
    content = buffer_view(text);
    policy = edit_file_try(file, content, error);
    if (!policy)
        return error_wrap(error, "%s would not be valid", file->name);
    plan->name = NULL;
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (strings_contain(&plan->passed_in, policy->secrets.items[i].env))
            plan_problem(plan,
                         "%s is a secret in %s, but the container's settings also pass it in; "
                         "remove it there, and the container gets a placeholder",
                         policy->secrets.items[i].env, file->name);
    policy_free(policy);
    return plan_file(plan, file->name, &content, false, error);
}

static bool say_problems(const struct plan *plan, struct error *error)
{
    if (plan->failed)
        return error_no_memory(error);
    for (size_t i = 0; i < plan->problems.count; i++)
        say("%s", plan->problems.items[i]);
    return plan->problems.count == 0 ||
           error_set(error, "the container cannot be fenced until the above is mended");
}

static void undo(const struct file_change *change)
{
    AUTO_EDIT_FILE struct edit_file now = {0};
    struct error error;

    if (!change->file.exists
            ? unlink(change->name) < 0 && !error_errno(&error, "cannot remove it")
            : !edit_file_open(&now, change->name, false, &error) ||
                  !edit_file_replace(&now, buffer_view(&change->file.content), &error))
        say("%s stays changed: %s", change->name, error.message);
}

static bool apply(const struct plan *plan, struct error *error)
{
    for (size_t done = 0; done < plan->change_count; done++) {
        const struct file_change *change = &plan->changes[done];

        if (change->is_removal
                ? unlink(change->name) == 0 || error_errno(error, "cannot remove %s", change->name)
                : edit_file_replace(&change->file, buffer_view(&change->content), error))
            continue;
        while (done-- > 0)
            undo(&plan->changes[done]);
        return false;
    }
    return true;
}

/* Some of it comes from files that anybody may have written, so the user sees every new line. */
static void show_change(const struct file_change *change)
{
    struct cursor old = buffer_view(&change->file.content), new = buffer_view(&change->content);

    show("%s %s",
         change->is_removal    ? "removed"
         : change->file.exists ? "changed"
                               : "wrote",
         change->name);
    while (!change->is_fwctls && !change->is_removal && old.length + new.length > 0) {
        struct cursor old_rest = old, new_rest = new, was = {0}, is = {0};
        bool has_old = cursor_take_field(&old_rest, '\n', &was);
        bool has_new = cursor_take_field(&new_rest, '\n', &is);
        bool is_same = has_old && has_new && cursor_same(was, is);
        bool is_gone = has_old && !is_same && (!has_line(new, was) || has_line(old, is));
        struct cursor line = is_gone ? was : is;
        AUTO_BUFFER struct buffer shown = buffer_make(4 * JSONC_MAX);

        cursor_skip_suffix(&line, "\r");
        for (uint8_t byte; cursor_take_u8(&line, &byte);)
            buffer_append(&shown, byte == '\t' ? (const uint8_t *)"    " : &byte,
                          byte == '\t' ? 4 : 1);
        if (!is_same)
            show("  %c %s", is_gone ? '-' : '+', buffer_string(&shown));
        old = is_same || is_gone ? old_rest : old;
        new = is_gone ? new : new_rest;
    }
    fflush(stdout);
}

static bool renew_trust(const struct plan *plan, const struct edit_file *file, struct cursor text,
                        struct error *error)
{
    struct cursor before = buffer_view(&file->content);
    bool is_trusted = false;

    if (!plan->needs_review &&
        !trusted_renew(file->path, file->path, plan->keeps_policy ? &before : NULL, text,
                       &is_trusted, error))
        return error_wrap(error, "wrote %s, but cannot trust it", file->name);
    if (!is_trusted) {
        say("%s is not trusted yet, so the container will not start; next: fwctl trust",
            file->name);
        return true;
    }
    say("%s is the container's policy, and is trusted", file->name);
    return cursor_same(before, text) || instances_reload_users_of(file->path, NULL, NULL) ||
           error_set(error, "not every sandbox took it");
}

/* A local Feature must lie in the folder, and only a folder can be kept read-only. */
bool init_devcontainer_check_rival(const char *project, struct error *error)
{
    char path[PATH_MAX];
    struct stat status;

    return !path_join(project, RIVAL, path) || lstat(path, &status) < 0 ||
           S_ISDIR(status.st_mode) ||
           error_set(error, "the container could write " RIVAL ", which the tools may "
                            "read; if it is not yours, remove it; else move it to " CONFIGURATION
                            ", and put ../ before its relative paths");
}

static bool plan_all(struct plan *plan, const struct project *project, struct strings *made,
                     struct error *error)
{
    CLEANUP(globfree) glob_t paths = {0};

    if (!init_devcontainer_check_rival(".", error) || !make_folder(DEVCONTAINER, made, error) ||
        !find_configurations(&paths, error))
        return false;
    for (size_t i = 0; i < MAX(paths.gl_pathc, 1); i++)
        if (!plan_configuration(plan, project, paths.gl_pathc ? paths.gl_pathv[i] : CONFIGURATION,
                                made, error))
            return false;
    return carry_container_policy(plan, error) && plan_gitignore(plan, error);
}

bool init_devcontainer(const struct project *project, const struct edit_file *policy,
                       const struct cursor *fresh, struct error *error)
{
    CLEANUP(remove_empty_folders) struct strings made = {0};
    CLEANUP(plan_free) struct plan plan = {.keeps_policy = !fresh};
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);
    AUTO_FREE char *program = registries_find_program("fwctl");
    struct error ignored;

    if (!editor_open(&plan.policy, fresh ? *fresh : buffer_view(&policy->content), error))
        return error_wrap(error, "cannot read %s", policy->name);
    if (!plan_start(&plan, error) || !plan_all(&plan, project, &made, error) ||
        !plan_policy(&plan, policy, &text, error) || !say_problems(&plan, error) ||
        !apply(&plan, error))
        return error_advise(error, "no file was changed");
    for (size_t i = 0; i < plan.change_count; i++)
        show_change(&plan.changes[i]);
    if (check_folder(FEATURE, &ignored) && unlink(COPIED_PROGRAM) == 0)
        show("removed " COPIED_PROGRAM);
    for (size_t i = 0; i < plan.notes.count; i++)
        say("%s", plan.notes.items[i]);
    if (!program)
        say("initializeCommand runs fwctl, which is not on your PATH; put it there");
    if (!renew_trust(&plan, policy, buffer_view(&text), error))
        return false;
    say("%s", plan.change_count == 0 ? "the dev container was already set up"
                                     : "to start: rebuild the container in your editor, or "
                                       "devcontainer up --remove-existing-container");
    say("when a host is denied, here on the host: fwctl allow HOST");
    return true;
}

char *init_devcontainer_mounted(const char *project)
{
    char folder[PATH_MAX], git[PATH_MAX];

    for (snprintf(folder, sizeof(folder), "%s", project); strcmp(folder, "/") != 0;
         path_parent(folder, folder))
        if (path_join(folder, ".git", git) && access(git, F_OK) == 0)
            return strdup(folder);
    return strdup(project);
}

bool init_devcontainer_check(struct error *error)
{
    CLEANUP(plan_free) struct plan plan = {.is_check = true};
    CLEANUP(globfree) glob_t paths = {0};

    if (!plan_start(&plan, error) || !find_configurations(&paths, error) ||
        !editor_open(&plan.policy, cursor_make(NULL, 0), error))
        return false;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        AUTO_EDIT_FILE struct edit_file file = {0};
        struct cursor text;
        json_auto_t *config = open_configuration(&plan, paths.gl_pathv[i], &file, &text, error);
        json_auto_t *files = json_deep_copy(json_object_get(config, "dockerComposeFile"));

        if (!config)
            return false;
        if (!config_starts_gate(config))
            continue;
        if (!init_devcontainer_check_rival(".", error) || !config_fence(&plan, config, error) ||
            !say_problems(&plan, error))
            return false;
        if (json_object_get(plan.guarded, "/" RIVAL) && mkdir(RIVAL, 0777) < 0 && errno != EEXIST)
            return error_errno(error, "cannot make the folder " RIVAL);
        if (files && (plan.change_count > 0 ||
                      !json_equal(files, json_object_get(config, "dockerComposeFile"))))
            return error_set(
                error,
                COMPOSE_OVERRIDE
                " no longer fits %s: a service or a mount changed, a .env is new, the "
                "project's folder has another name, or another fwctl wrote it; check that, and run "
                "`fwctl init --devcontainer`",
                plan.name);
    }
    return true;
}
