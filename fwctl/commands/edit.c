/* The commands that change a policy file: allow, deny and remove. */
#include <errno.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/quote.h"
#include "fwctl/commands/commands.h"
#include "fwctl/editing/edit_ceiling.h"
#include "fwctl/editing/edit_file.h"
#include "fwctl/editing/edit_notes.h"
#include "fwctl/editing/registries.h"
#include "fwctl/instance.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"
#include "policies/load/loader.h"
#include "policies/tools/editor.h"

enum {
    ATTEMPTS = 5
};

static const char *const entry_names[EDITOR_LISTS] = {[EDITOR_ALLOW] = "the allow rule",
                                                      [EDITOR_DENY] = "the deny rule",
                                                      [EDITOR_USE] = "the use of"};

struct request {
    const char *named_file; /* NULL for the project's */
    bool follows_links;     /* the user typed that name */
    bool removes;
    struct strings ceilings; /* borrowed */
    struct strings items[EDITOR_LISTS];
};

/* One try at carrying out a request. */
struct edit {
    struct edit_file file;
    struct strings changed[EDITOR_LISTS];
    struct strings kept; /* were to be removed, but are restricted */
    struct buffer result;
    bool is_changed;
    bool is_invalid; /* the policy does not load as it stands */
};

static void request_free(struct request *request)
{
    for (size_t list = 0; list < EDITOR_LISTS; list++)
        strings_free(&request->items[list]);
}

static void edit_free(struct edit *edit)
{
    edit_file_close(&edit->file);
    for (size_t list = 0; list < EDITOR_LISTS; list++)
        strings_free(&edit->changed[list]);
    strings_free(&edit->kept);
    buffer_free(&edit->result);
    *edit = (struct edit){0};
}

static bool request_rule(struct request *request, enum editor_list list, const char *text,
                         struct error *error)
{
    AUTO_RULE struct rule rule = {0};

    return editor_read_rule(text, list, &rule, error) &&
           (editor_spell_rule(&rule, &request->items[list]) || error_no_memory(error));
}

static bool request_preset(struct request *request, const char *name, struct error *error)
{
    const struct preset *preset = preset_find(cursor_from_string(name));
    const char *nearest = preset_nearest(cursor_from_string(name));

    if (preset)
        return strings_add(&request->items[EDITOR_USE], preset->name) || error_no_memory(error);
    error_set(error, "there is no preset %s", quote(cursor_from_string(name)).text);
    return nearest ? error_advise(error, "write %s", nearest)
                   : error_advise(error, "`fwctl presets` lists them");
}

/* What is no rule may still be a file in `use`. Deny rules have the wider syntax. */
static bool request_removal(struct request *request, const char *text, struct error *error)
{
    AUTO_RULE struct rule rule = {0};
    bool is_path = text[0] == '/' || strstr(text, "./") || strstr(text, ".yaml") ||
                   strstr(text, ".yml") || strstr(text, ".json");

    if (!is_path && !editor_read_rule(text, EDITOR_DENY, &rule, error))
        return false;
    for (size_t list = 0; list < EDITOR_LISTS; list++)
        if (!strings_add(&request->items[list], text))
            return error_no_memory(error);
    return true;
}

/* A rule for some other set of ports, or another protocol, has the same text but is not `item`. */
static bool has_rule(const struct policy *policy, const char *file, enum editor_list list,
                     const char *item)
{
    const struct network_policy *network = &policy->network;
    const struct rule *rules = list == EDITOR_ALLOW ? network->allow : network->deny;
    size_t count = list == EDITOR_ALLOW ? network->allow_count : network->deny_count;
    AUTO_RULE struct rule rule = {0};
    struct error error;

    if (!editor_read_rule(item, list, &rule, &error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (strcmp(rules[i].text, rule.text) == 0 && rules[i].port_count == rule.port_count &&
            (!rule.has_protocol || rules[i].protocol == rule.protocol) && !rules[i].is_fallback &&
            strcmp(rules[i].source, file) == 0)
            return true;
    return false;
}

static bool change_list(const struct request *request, struct edit *edit, struct editor *editor,
                        const struct policy *before, enum editor_list list, struct error *error)
{
    struct strings *changed = &edit->changed[list];

    for (size_t i = 0; i < request->items[list].count; i++) {
        const char *item = request->items[list].items[i];
        bool is_there = request->removes || list == EDITOR_USE
                            ? editor_has(editor, list, item)
                            : has_rule(before, edit->file.name, list, item);

        if (request->removes && list == EDITOR_ALLOW && editor_has_restricted(editor, item) &&
            !strings_add(&edit->kept, item))
            return error_no_memory(error);
        if (is_there != request->removes || strings_contain(changed, item))
            continue;
        if (!strings_add(changed, item))
            return error_no_memory(error);
        if (request->removes && !editor_remove(editor, list, item, error))
            return false;
        edit->is_changed = true;
    }
    return request->removes || editor_add(editor, list, changed, error);
}

static bool change_text(const struct request *request, struct edit *edit, struct error *error)
{
    const struct edit_file *file = &edit->file;
    char *names[] = {(char *)file->name, NULL};
    AUTO_EDITOR struct editor editor = {0};
    struct policy *before;
    bool is_done;

    /* A workload may have removed it, and a blank one would be trusted in its place. */
    if (!file->exists && trusted_is_recorded(file->path))
        return error_set(error,
                         "%s was trusted, and is gone; put it back, or start afresh after "
                         "`fwctl trust --revoke %s`",
                         file->name, file->name);
    before = policy_load(&(struct strings){names, file->exists}, NULL, 0, error);
    edit->is_invalid = !before;
    if (!before)
        return false;
    is_done = editor_open(
        &editor, file->exists ? buffer_view(&file->content) : cursor_from_string("version: 1\n"),
        error);
    for (enum editor_list list = 0; is_done && list < EDITOR_LISTS; list++)
        is_done = change_list(request, edit, &editor, before, list, error);
    policy_free(before);
    if (!is_done)
        return error_wrap(error, "cannot edit %s", file->name);
    edit->result = buffer_make(POLICY_BYTES_MAX);
    editor_write(&editor, &edit->result);
    return !edit->result.failed || error_set(error, "%s would pass the limit of %d MiB", file->name,
                                             POLICY_BYTES_MAX >> 20);
}

static bool save(const struct edit *edit, struct error *error)
{
    struct policy *after = edit_file_try(&edit->file, buffer_view(&edit->result), error);

    if (!after)
        return error_wrap(error, "%s is left as it was", edit->file.name);
    policy_free(after);
    return edit_file_replace(&edit->file, buffer_view(&edit->result), error);
}

static bool apply(const struct request *request, const char *name, struct edit *edit,
                  struct error *error)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        edit_free(edit);
        if (edit_file_open(&edit->file, name, request->follows_links, error) &&
            change_text(request, edit, error) && (!edit->is_changed || save(edit, error)))
            return true;
        if (error->code != EAGAIN)
            break;
    }
    return false;
}

/* The file may be trusted in its own right, and as one that the project's file includes. */
static bool renew_trust(const struct edit *edit, const char *project, struct error *error)
{
    const char *path = edit->file.path;
    struct cursor before = buffer_view(&edit->file.content), after = buffer_view(&edit->result);
    bool is_trusted;

    return trusted_renew(path, path, edit->file.exists ? &before : NULL, after, &is_trusted,
                         error) &&
           (!project || !edit->file.exists || strcmp(project, path) == 0 ||
            trusted_renew(project, path, &before, after, &is_trusted, error));
}

/* Adds what was taken out to `removed`. False if a rule that was to go had to stay. */
static bool say_outcome(const struct request *request, const struct edit *edit,
                        struct strings *removed)
{
    const char *name = edit->file.name;
    bool is_whole = true;

    for (size_t list = 0; list < EDITOR_LISTS; list++) {
        for (size_t i = 0; i < request->items[list].count; i++) {
            const char *item = request->items[list].items[i];

            if (strings_contain(&edit->changed[list], item))
                say(request->removes ? "removed %s %s from %s" : "added %s %s to %s",
                    entry_names[list], item, name);
            else if (!request->removes)
                say("%s has %s %s already", name, entry_names[list], item);
        }
    }
    for (size_t i = 0; request->removes && i < request->items[0].count; i++) {
        const char *item = request->items[0].items[i];
        bool was_there = false, is_kept = strings_contain(&edit->kept, item);

        for (size_t list = 0; list < EDITOR_LISTS; list++)
            was_there |= strings_contain(&edit->changed[list], item);
        if (is_kept)
            say("kept the restricted rule %s, since another might then allow more; delete it from "
                "%s by hand, or use `fwctl deny`",
                item, name);
        else if (!was_there)
            say("%s is not in %s", item, name);
        is_whole &= !is_kept && (!was_there || strings_add(removed, item));
    }
    return is_whole;
}

static void say_notes(const struct request *request, const char *name, bool is_project)
{
    char *names[] = {(char *)name, NULL};
    struct options options = {.policy_files = {names, !is_project}};
    const struct strings *items = &request->items[EDITOR_ALLOW];
    struct error error;
    bool is_trusted;
    struct policy *policy = layers_load_any(options_layers(&options), &is_trusted, &error);

    if (!policy) {
        say("%s", error.message);
        return;
    }
    for (size_t i = 0; i < items->count; i++)
        (request->removes ? edit_note_removed : edit_note_allowed)(policy, items->items[i]);
    if (!is_trusted)
        say("%s was not trusted, and still is not; `fwctl trust` shows what it grants, and can "
            "accept it",
            name);
    policy_free(policy);
}

static bool fits(const struct request *request, const struct strings *ceilings, bool is_brief)
{
    return request->removes || edit_fits_ceilings(ceilings, &request->items[EDITOR_ALLOW],
                                                  &request->items[EDITOR_USE], is_brief);
}

/* `container` is the dev container's own policy, if that is the one to edit. */
static int edit_one(const struct request *request, const char *container, struct strings *removed)
{
    CLEANUP(strings_free) struct strings live_ceilings = {0};
    CLEANUP(edit_free) struct edit edit = {0};
    struct error error;
    AUTO_CLOSE int lock = edit_file_lock(&error);
    AUTO_FREE char *project = layers_find_project();
    const char *name = request->named_file ?: container ?: project;
    bool is_whole;

    if (lock < 0 || !apply(request, name ? name : LAYERS_PROJECT_FILE, &edit, &error))
        return command_fail(edit.is_invalid ? EXIT_USAGE : EXIT_FAILURE, &error);
    is_whole = say_outcome(request, &edit, removed);
    if (edit.is_changed && !renew_trust(&edit, project, &error)) {
        say("cannot renew trust: %s", error.message);
        is_whole = false;
    }
    say_notes(request, edit.file.name,
              (!request->named_file && !container) ||
                  (project && strcmp(project, edit.file.path) == 0));
    /* Even with no change: the rule may have been written by hand, and never loaded. */
    if (edit.file.exists || edit.is_changed)
        is_whole &= instances_reload_users_of(
            edit.file.path,
            &(struct control_edit){digest_bytes(buffer_view(&edit.file.content)),
                                   digest_bytes(buffer_view(&edit.result))},
            &live_ceilings);
    /* Such a rule stays, since the file also serves sandboxes that were given no such ceiling. */
    for (size_t i = 0; i < live_ceilings.count; i++)
        is_whole &= fits(request, &(struct strings){&live_ceilings.items[i], 1}, true);
    return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* A dev container with the gate inside has a policy of its own, beside that of `fwctl run`. */
static int carry_out(const struct request *request)
{
    AUTO_FREE char *project = layers_find_project();
    AUTO_FREE char *container = request->named_file ? NULL : layers_find_container();
    CLEANUP(strings_free) struct strings removed = {0};
    int status, other;

    if (!fits(request, &request->ceilings, false))
        return EXIT_FAILURE;
    status = edit_one(request, container, &removed);
    other = container && project && status != EXIT_USAGE ? edit_one(request, NULL, &removed)
                                                         : EXIT_SUCCESS;
    /* A rule need be in only one of the two. */
    for (size_t i = 0; request->removes && i < request->items[0].count; i++)
        if (!strings_contain(&removed, request->items[0].items[i]))
            other = MAX(other, EXIT_FAILURE);
    return MAX(status, other);
}

bool edit_allow(const char *policy_file, const char *rule)
{
    CLEANUP(request_free) struct request request = {.named_file = policy_file};
    struct error error;

    if (request_rule(&request, EDITOR_ALLOW, rule, &error))
        return carry_out(&request) == EXIT_SUCCESS;
    say("%s", error.message);
    return false;
}

static bool read_arguments(const struct options *options, enum editor_list list,
                           struct request *request, struct error *error)
{
    if (options->policy_files.count > 1)
        return error_set(error, "one file is edited at a time; give --policy once");
    request->follows_links = options->policy_files.count == 1;
    if (request->follows_links)
        request->named_file = options->policy_files.items[0];
    if (!options->operands[0] && options->presets.count + options->from.count == 0)
        return error_set(error, "name a rule, such as example.com");
    for (char **operand = options->operands; *operand; operand++)
        if (request->removes ? !request_removal(request, *operand, error)
                             : !request_rule(request, list, *operand, error))
            return false;
    for (size_t i = 0; i < options->presets.count; i++)
        if (!request_preset(request, options->presets.items[i], error))
            return false;
    for (size_t i = 0; i < options->from.count; i++)
        if (!registries_knows(options->from.items[i]))
            return error_set(
                error,
                "--from takes apt, bun, cargo, conda, go, maven, npm, pip, uv or yarn, not %s",
                quote(cursor_from_string(options->from.items[i])).text);
    return true;
}

static bool request_registries(struct request *request, const char *client, struct error *error)
{
    CLEANUP(registries_free) struct registries found = {0};
    CLEANUP(tokens_free) struct tokens tokens = {0};
    AUTO_FREE char *home = folder_home();
    size_t taken = 0;

    if (registries_client(client))
        registries_read(registries_client(client), true, &found);
    else if (tokens_find(&tokens, home, true))
        registries_add_found(&found, &tokens, client);
    if (found.failed || tokens.failed)
        return error_no_memory(error);
    for (size_t i = 0; i < found.count; i++) {
        const struct registry *registry = &found.items[i];

        say("%s uses %s (%s)%s", client, registry->rule, registry->source,
            registry->is_doubtful ? "; a project's file cannot open that, so allow it by name"
                                  : "");
        if (registry->is_doubtful)
            continue;
        /* That index keeps its files on another host. */
        if (strcmp(registry->rule, "pypi.org:443") == 0
                ? !request_preset(request, "pypi", error)
                : !request_rule(request, EDITOR_ALLOW, registry->rule, error))
            return false;
        taken++;
    }
    return taken > 0 || error_set(error,
                                  "found no registry to allow in the settings or the installed "
                                  "files of %s; name its host: fwctl allow HOST",
                                  client);
}

static int run(const struct options *options, enum editor_list list, bool removes)
{
    CLEANUP(request_free)
    struct request request = {.removes = removes, .ceilings = options->ceilings};
    struct error error;

    if (!read_arguments(options, list, &request, &error))
        return command_fail(EXIT_USAGE, &error);
    for (size_t i = 0; i < options->from.count; i++)
        if (!request_registries(&request, options->from.items[i], &error))
            return command_fail(EXIT_FAILURE, &error);
    return carry_out(&request);
}

int command_allow(const struct options *options)
{
    for (char **operand = options->operands; *operand; operand++)
        if (preset_find(cursor_from_string(*operand)))
            say("%s is taken as a host; for the preset: fwctl allow --use %s", *operand, *operand);
    return run(options, EDITOR_ALLOW, false);
}

int command_deny(const struct options *options)
{
    return run(options, EDITOR_DENY, false);
}

int command_remove(const struct options *options)
{
    return run(options, EDITOR_ALLOW, true);
}
