#include <unistd.h>

#include "base/fd.h"
#include "fwctl/commands/commands.h"
#include "fwctl/editing/edit_file.h"
#include "fwctl/editing/init_devcontainer.h"
#include "fwctl/editing/init_push.h"
#include "fwctl/editing/project.h"
#include "fwctl/instance.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"
#include "policies/load/keys.h"

enum {
    TEXT_MAX = 1 << 20
};

static void write_presets(const struct project *project, bool is_for_container, struct buffer *text)
{
    buffer_append_string(text, "\n# `fwctl presets` lists these, and shows their hosts.\nuse:\n");
    for (size_t i = 0; i < project->presets.count; i++)
        buffer_printf(text, "  - %s  # for %s\n", project->presets.items[i],
                      project->reasons.items[i]);
    if (!is_for_container)
        return;
    /* A fence takes only hosts from a preset, so there agents can share a policy. */
    for (size_t i = 0; i < project->agent_count; i++)
        buffer_printf(text, "  - %s\n", project->agents[i].preset);
    buffer_append_string(text, "  # - vscode  # if your editor fetches its server from inside\n");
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
    buffer_append_string(text, "\nfilesystem:\n  write: [$FWCTL_PROJECT]  # all of this folder, "
                               "so that git works from a subfolder\n");
    if (project->secrets.count > 0)
        buffer_append_string(text, "  hide:  # untracked files that look like secrets\n");
    for (size_t i = 0; i < project->secrets.count; i++) {
        buffer_append_string(text, "    ");
        format_item(text, project->secrets.items[i]);
    }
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
                         bool is_for_container, struct buffer *text, struct error *error)
{
    buffer_append_string(text, "# What a sandbox of this project may reach. All else is denied.\n"
                               "version: 1\n");
    write_presets(project, is_for_container, text);
    if (!is_for_container && !project->is_home)
        write_filesystem(project, text);
    buffer_append_string(text, "\nnetwork:\n  allow:\n");
    if (push)
        push_write_rules(push, text);
    for (size_t i = 0; i < project->hosts.count; i++)
        write_host(project, push, &project->hosts.items[i], text);
    if (!is_for_container) {
        write_secrets(project, push, text);
        write_agents(project, text);
    }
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

    if (write_policy(project, push, false, &text, error))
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
    return instances_reload_users_of(file->path, NULL) ||
           error_set(error, "not every sandbox took it");
}

static bool wire_container(const struct project *project, bool force, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);

    if (!write_policy(project, NULL, true, &text, error))
        return false;
    if (force || access(INIT_CONTAINER_POLICY, F_OK) < 0) {
        say("for " INIT_CONTAINER_POLICY ":");
        show_policy(buffer_view(&text));
    }
    return init_devcontainer(buffer_view(&text), force, error);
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
    if (!push_find(&project, &push, error) && options->push)
        return error_wrap(error, "cannot apply --push");
    if (options->push)
        project_drop_forge(&project, &push.host);
    if (file.exists && !options->force)
        say("kept %s; --force replaces it", file.name);
    else if (!save_policy(&project, options->push ? &push : NULL, &file, error))
        return false;
    if (options->devcontainer)
        return wire_container(&project, options->force, error);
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
    if (options->push && options->devcontainer) {
        say("--push is for the policy of `fwctl run`; give it without --devcontainer");
        return EXIT_USAGE;
    }
    if (init(options, &error))
        return EXIT_SUCCESS;
    return command_fail(EXIT_FAILURE, &error);
}
