#include <unistd.h>

#include "base/fd.h"
#include "fwctl/commands/commands.h"
#include "fwctl/editing/edit_file.h"
#include "fwctl/editing/imports.h"
#include "fwctl/editing/init_devcontainer.h"
#include "fwctl/editing/init_push.h"
#include "fwctl/editing/project.h"
#include "fwctl/instance.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"
#include "policies/load/keys.h"

enum {
    TEXT_MAX = POLICY_BYTES_MAX
};

static void write_presets(const struct project *project, struct buffer *text)
{
    buffer_append_string(text, "\n# `fwctl presets` lists these, and shows their hosts.\nuse:\n");
    for (size_t i = 0; i < project->presets.count; i++)
        buffer_printf(text, "  - %s  # for %s\n", project->presets.items[i],
                      project->reasons.items[i]);
    import_write_list(&project->import, IMPORT_USE, "  # imported\n", text);
}

static void write_agents(const struct project *project, struct buffer *text)
{
    if (project->agent_count > 0)
        buffer_append_string(text, "\n# An agent's preset brings its keys and its login, so give "
                                   "it to that agent alone:\n");
    for (size_t i = 0; i < project->agent_count; i++)
        buffer_printf(text, "#   fwctl run --use %s -- %s\n", project->agents[i].preset,
                      project->agents[i].program);
}

static void write_filesystem(const struct project *project, struct buffer *text)
{
    const struct imported *import = &project->import;

    buffer_printf(text, "\nfilesystem:\n%s",
                  import->is_read_only ? "  workspace: read  # imported\n" : "");
    buffer_printf(text, "  write:%s  # all of this folder, so that git works from a subfolder\n",
                  import->lists[IMPORT_WRITE].count ? "\n    - $FWCTL_PROJECT"
                                                    : " [$FWCTL_PROJECT]");
    import_write_list(import, IMPORT_WRITE, "    # imported\n", text);
    import_write_list(import, IMPORT_READ, "  read:  # imported\n", text);
    import_write_list(import, IMPORT_PROTECT, "  protect:  # imported\n", text);
    import_write_list(import, IMPORT_SOCKETS, "  sockets:  # imported\n", text);
    if (project->secrets.count > 0)
        buffer_append_string(text, "  hide:  # untracked files that look like secrets\n");
    for (size_t i = 0; i < project->secrets.count; i++) {
        buffer_append_string(text, "    ");
        format_item(text, project->secrets.items[i]);
    }
    import_write_list(import, IMPORT_HIDE,
                      project->secrets.count ? "    # imported\n" : "  hide:  # imported\n", text);
}

/* Here and below, `push` is NULL unless the user asked for it. */
static void write_secrets(const struct project *project, const struct push *push,
                          struct buffer *text)
{
    if (push || project->sent_tokens.count + project->held_tokens.count > 0)
        buffer_append_string(text, "\n# Each user's own token for these is added to requests, and "
                                   "stays outside.\nsecrets:\n");
    if (push)
        push_write_secret(push, text);
    for (size_t i = 0; i < project->sent_tokens.count; i++)
        buffer_printf(text, "  - %s\n", project->sent_tokens.items[i]);
    for (size_t i = 0; i < project->held_tokens.count; i++)
        buffer_printf(text, "  # - %s\n", project->held_tokens.items[i]);
}

static void write_host(const struct project *project, const struct push *push,
                       const struct registry *host, struct buffer *text)
{
    const char *quote = strchr(host->rule, '[') ? "\"" : "";

    if (push && host_equal(&host->place.host, &push->host))
        buffer_printf(text, "    # - %s  # from %s; the git rule stands in for it\n", host->rule,
                      host->source);
    else if (push && !host->is_doubtful && push_shares_front(push, &host->place))
        buffer_printf(text, "    - {host: \"%s\", inspect: true}  # from %s\n", host->rule,
                      host->source);
    else if (!project_presets_cover(project, host->rule))
        buffer_printf(text, "    %s- %s%s%s  # from %s%s\n", host->is_doubtful ? "# " : "", quote,
                      host->rule, quote, host->source,
                      host->is_doubtful ? "; allow it only if you know it" : "");
}

static bool write_policy(const struct project *project, const struct push *push,
                         struct buffer *text, struct error *error)
{
    buffer_append_string(text, "# What a sandbox of this project may reach. All else is denied.\n"
                               "version: 1\n");
    write_presets(project, text);
    if (!project->is_home)
        write_filesystem(project, text);
    buffer_append_string(text, "\nnetwork:\n  allow:\n");
    if (push)
        push_write_rules(push, text);
    for (size_t i = 0; i < project->hosts.count; i++)
        write_host(project, push, &project->hosts.items[i], text);
    import_write_list(&project->import, IMPORT_ALLOW, "    # imported\n", text);
    import_write_list(&project->import, IMPORT_DENY, "  deny:  # imported\n", text);
    import_write_roles(&project->import, text);
    for (size_t i = 0; i < project->import.notes.count; i++)
        buffer_printf(text, "%s#   %s\n", i ? "" : "\n# Notes on what was imported:\n",
                      project->import.notes.items[i]);
    write_secrets(project, push, text);
    write_agents(project, text);
    return !text->failed || error_no_memory(error);
}

/* Some of it comes from files that anybody may have written, so the user sees all of it. */
static void show_policy(struct cursor text)
{
    for (struct cursor line; cursor_take_field(&text, '\n', &line);)
        show("%.*s", CURSOR_PRINT(line));
    fflush(stdout);
}

static void say_push(const struct push *push, bool is_asked, const char *flag, const char *file)
{
    if (!is_asked)
        say("to let it push agent/** branches of %s, with a token that stays outside: fwctl init "
            "--force --push%s%s",
            push->repo, flag, file);
    else if (push->uses_gh)
        say("a sandbox may push agent/** branches of %s, with the token from gh", push->repo);
    else
        say("a sandbox may push agent/** branches of %s, once you set %s to a token for %s",
            push->repo, push->variable, push->host.name.text);
}

static void say_next(const struct project *project, const struct push *push, bool is_asked,
                     const char *named)
{
    const char *flag = named ? " --policy " : "", *file = named ? named : "";

    for (size_t i = 0; i < project->unknown_clients.count; i++)
        say("found no registry in the settings or the installed files of %s",
            project->unknown_clients.items[i]);
    if (project->held_tokens.count > 0)
        say("a token is not sent while its line under `secrets` is a comment");
    say("next: fwctl run%s%s -- COMMAND", flag, file);
    for (size_t i = 0; i < project->agent_count; i++)
        say("  or: fwctl run%s%s --use %s -- %s", flag, file, project->agents[i].preset,
            project->agents[i].program);
    say("when a host is denied: fwctl allow%s%s HOST", flag, file);
    if (push->repo)
        say_push(push, is_asked, flag, file);
}

static bool save_policy(const struct project *project, const struct push *push,
                        const struct edit_file *file, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    struct policy *policy = NULL;
    bool is_trusted;

    if (write_policy(project, push, &text, error))
        policy = edit_file_try(file, buffer_view(&text), error);
    if (!policy)
        return false;
    policy_free(policy);
    if (!edit_file_replace(file, buffer_view(&text), error))
        return false;
    show_policy(buffer_view(&text));
    if (!trusted_renew(file->path, file->path, NULL, buffer_view(&text), &is_trusted, error))
        return error_wrap(error, "wrote %s, but cannot trust it", file->name);
    say("wrote %s%s", file->name, is_trusted ? ", and trusted it" : "");
    if (project->secrets.count > 0)
        say("hiding %s%s: a sandbox reads such a file as empty; take any that it needs out of "
            "filesystem.hide",
            project->secrets.items[0],
            project->secrets.count > 1 ? " and the other untracked secrets listed above" : "");
    return instances_reload_users_of(file->path, NULL, NULL) ||
           error_set(error, "not every sandbox took it");
}

static bool wire_container(const struct project *project, const struct push *push,
                           const struct edit_file *file, bool force, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    struct cursor fresh;

    if (file->exists && !force)
        return push ? error_set(error, "%s exists, so --push needs --force", file->name)
                    : init_devcontainer(project, file, NULL, error);
    if (!write_policy(project, push, &text, error))
        return false;
    fresh = buffer_view(&text);
    return init_devcontainer(project, file, &fresh, error);
}

/* The named file is for `fwctl run`. A dev container's policy is always the project's. */
static bool wire_beside(const struct project *project, const struct push *push,
                        const struct edit_file *named, bool force, struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};

    if (named->exists && !force)
        say("kept %s; --force replaces it", named->name);
    else if (!save_policy(project, push, named, error))
        return false;
    return edit_file_open(&file, LAYERS_PROJECT_FILE, false, error) &&
           wire_container(project, NULL, &file, false, error);
}

static bool init(const struct options *options, struct error *error)
{
    const char *named = options->policy_files.count > 0 ? options->policy_files.items[0] : NULL;
    CLEANUP(project_free) struct project project = {0};
    CLEANUP(push_free) struct push push = {0};
    AUTO_EDIT_FILE struct edit_file file = {0};
    AUTO_CLOSE int lock = edit_file_lock(error);

    if (lock < 0 ||
        !edit_file_open(&file, named ? named : LAYERS_PROJECT_FILE, named != NULL, error))
        return false;
    if (file.exists && !options->force && !options->devcontainer)
        return error_set(error,
                         "%s exists; add to it with `fwctl allow`, or replace it with --force",
                         file.name);
    if (options->force && !named && strcmp(file.path, file.target) != 0)
        return error_set(error, "%s is a link to %s; remove it first", file.name, file.target);
    if (!project_scan(&project))
        return error_no_memory(error);
    for (size_t i = 0; i < options->imports.count; i++)
        if (!imports_read(options->imports.items[i], options->format, &project.import, error))
            return false;
    if (options->imports.count > 0 && (project.is_home || (file.exists && !options->force)))
        return error_set(error,
                         "--import needs a project's folder, and --force if it has a policy");
    if (!push_find(&project, &push, error) && options->push)
        return error_wrap(error, "cannot apply --push");
    if (options->push)
        project_drop_forge(&project, &push.host);
    if (options->devcontainer && named && strcmp(named, LAYERS_PROJECT_FILE) != 0)
        return wire_beside(&project, options->push ? &push : NULL, &file, options->force, error);
    if (options->devcontainer)
        return wire_container(&project, options->push ? &push : NULL, &file, options->force, error);
    if (!save_policy(&project, options->push ? &push : NULL, &file, error))
        return false;
    imports_offer(&options->imports, named);
    say_next(&project, &push, options->push, named);
    return true;
}

int command_init(const struct options *options)
{
    struct error error;

    if (options->policy_files.count > 1) {
        say("one file is written at a time; give --policy once");
        return EXIT_USAGE;
    }
    if (options->format && options->imports.count == 0) {
        say("--format is for the file of --import");
        return EXIT_USAGE;
    }
    if (init(options, &error))
        return EXIT_SUCCESS;
    return command_fail(EXIT_FAILURE, &error);
}
