/* `fwctl status`: what is in force, as each live supervisor reads it from the kernel. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "audit/chain.h"
#include "audit/read/describe.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/privilege.h"
#include "fwctl/commands/commands.h"
#include "fwctl/editing/init_devcontainer.h"
#include "fwctl/firewall/fence.h"
#include "fwctl/instance.h"
#include "fwctl/logs/list.h"
#include "fwctl/logs/pending.h"
#include "fwctl/logs/space.h"
#include "fwctl/say.h"
#include "fwctl/up/listeners.h"

#define ROW         "%-8s %-14s %-20s %-9s %7s  %s"
#define WAITING_ROW "%-8s %-14s %-20s %s%s%s"

enum {
    COMMAND_SHOWN = 60,
    WAITING_SHOWN = 10, /* without --all */
    TEXT_MAX = 8 * AUDIT_RECORD_MAX,
};

/* Either record may have no `json`. */
struct row {
    const struct log_entry *entry;
    const char *name;
    struct record start, end;
    struct pending *pending; /* or NULL */
};

struct listing {
    const char *which;
    bool as_json;
    struct pendings pendings;
    size_t ended; /* how many past sandboxes were shown */
};

static void listing_free(struct listing *listing)
{
    pendings_free(&listing->pendings);
}

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static long long number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_each(const json_t *strings, const char *label)
{
    for (size_t i = 0; i < json_array_size(strings); i++)
        show("  %-8s %s", label, json_string_value(json_array_get(strings, i)));
}

static void print_sandbox(const json_t *status)
{
    AUTO_BUFFER struct buffer ports = buffer_make(TEXT_MAX);
    long long execs = number(status, "execs");

    if (json_is_true(json_object_get(status, "detached")))
        show("  state    detached; to end it: fwctl down %s", text(status, "id"));
    if (text(status, "workspace")[0])
        show("  folder   %s", text(status, "workspace"));
    if (strcmp(text(status, "isolation"), "vm") == 0)
        show("  guest    with a kernel of its own%s",
             json_is_true(json_object_get(status, "root")) ? ", where commands are root" : "");
    if (execs > 0)
        show("  exec     %lld command%s running; to see what ran: fwctl log %s", execs,
             plural((size_t)execs), text(status, "id"));
    describe_published(&ports, status);
    if (buffer_length(&ports) > 0)
        show("  ports    %s", buffer_string(&ports));
}

static void print_status(const json_t *status, const json_t *network, bool is_server)
{
    const json_t *totals = json_object_get(status, "totals");
    const char *name = text(status, "name");

    show("%s%s%s%s: %s, %s %s", text(status, "id"), name[0] ? " (" : "", name, name[0] ? ")" : "",
         text(status, "placement"), is_server ? "at" : "around", text(status, "target"));
    print_sandbox(status);
    if (text(status, "fault")[0])
        show("  FAULT    the fence may not hold: %s", text(status, "fault"));
    else if (json_is_true(json_object_get(status, "draining")))
        show("  gate     draining, as process %lld", number(status, "gate_pid"));
    else if (json_is_true(json_object_get(status, "serving")))
        show("  gate     serving, as process %lld; explicit proxy at %s",
             number(status, "gate_pid"), text(status, "proxy"));
    else
        show("  gate     not answering, unable to write the log, or at limits.log, so nothing new "
             "gets through");
    if (is_server)
        show("  rules    none in the kernel: it binds only the clients that use it");
    else if (text(status, "listener")[0])
        show("  rules    loaded inside the container, which came by the listener %s",
             text(status, "listener"));
    else
        show("  rules    %lld in the kernel", number(network, "rules"));
    if (text(status, "parent")[0])
        show("  parent   %s, which resolves names, so addresses are not vetted",
             text(status, "parent"));
    if (text(status, "no_proxy")[0])
        show("  direct   %s", text(status, "no_proxy"));
    if (text(status, "metrics")[0])
        show("  metrics  %s", text(status, "metrics"));
    show("  policy   %lld allow and %lld deny rules; hash %.12s", number(status, "allow_rules"),
         number(status, "deny_rules"), text(status, "policy_hash"));
    if (text(status, "ceiling_hash")[0])
        show("  ceiling  hash %.12s", text(status, "ceiling_hash"));
    print_each(json_object_get(status, "policy_files"), "from");
    show("  log      %s", text(status, "log"));
    show("  so far   %lld %s and %lld connection%s allowed, %lld denial%s",
         number(totals, "queries"), number(totals, "queries") == 1 ? "query" : "queries",
         number(totals, "connections"), plural((uint64_t)number(totals, "connections")),
         number(totals, "denials"), plural((uint64_t)number(totals, "denials")));
    if (text(status, "reload_error")[0])
        show("  warning  the last reload failed: %s", text(status, "reload_error"));
    print_each(json_object_get(status, "secret_faults"), "warning");
    print_each(json_object_get(status, "hazards"), "warning");
}

/* Adds what waits, if anything does, to an object that lacks its closing brace, and prints it. */
static bool finish_json(struct buffer *json, struct pending *pending)
{
    AUTO_BUFFER struct buffer safe = buffer_make(TEXT_MAX);

    if (pending && pending->waiting) {
        json_add_string(json, "waiting", pending->waiting);
        json_add_string(json, "diff_command", pending->command);
        pending->is_shown = true;
    }
    json_close_object(json);
    say_append_safely(&safe, buffer_view(json));
    if (json->failed || safe.failed)
        return false;
    puts(buffer_string(&safe));
    return true;
}

/* Returns whether it is in force. */
static bool report(const struct instances *instances, const struct instance *instance,
                   const struct listing *listing)
{
    struct pending *pending = pendings_find(&listing->pendings, instance->id);
    AUTO_BUFFER struct buffer reply = buffer_make(AUDIT_RECORD_MAX);
    json_auto_t *status = NULL;
    const json_t *network;

    if (instance_ask(instances, instance, CONTROL_STATUS, &reply) != CONTROL_DONE) {
        say("%s", buffer_string(&reply));
        return false;
    }
    status = json_loads(buffer_string(&reply), 0, NULL);
    network = json_object_get(json_object_get(status, "boundaries"), "network");
    if (!listing->as_json) {
        print_status(status, network, instance_is_server(instance));
    } else if (status && pending && pending->waiting) {
        buffer_truncate(&reply, buffer_length(&reply) - strlen("}"));
        if (!finish_json(&reply, pending))
            say("out of memory");
    } else {
        puts(buffer_string(&reply));
    }
    return json_is_true(json_object_get(status, "serving")) &&
           (instance_is_server(instance) || instance_is_split(instance) ||
            number(network, "rules") > 0);
}

/* A reader of --json takes each object for a live sandbox, so these then go to standard error. */
static void print_listener(const struct listener *listener, const struct instances *instances,
                           bool as_json)
{
    void (*print)(const char *, ...) = as_json ? say : show;
    const char *id = listener_fact(listener, "id"), *project = listener_fact(listener, "workspace");
    bool is_busy = false;
    struct error rival;

    for (size_t i = 0; i < instances->count; i++)
        is_busy |= strcmp(instance_fact(&instances->items[i], "listener"), id) == 0;
    print("%s: listener, as process %d, %s %s %s; to end it: fwctl down %s", id, listener->pid,
          is_busy ? "serving" : "waiting for",
          project[0] ? "the dev container of" : "a container at",
          project[0] ? project : listener_fact(listener, "socket"), id);
    if (!is_busy && listener_fact(listener, "refusal")[0])
        print("  warning  the last container was refused: %s", listener_fact(listener, "refusal"));
    if (project[0] && !init_devcontainer_check_rival(project, &rival))
        print("  warning  %s", rival.message);
}

static bool copy_member(struct buffer *json, const char *name, const struct record *record,
                        const char *key)
{
    const json_t *value = json_object_get(record->json, key);
    AUTO_FREE char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;

    if (text)
        json_add_raw(json, name, cursor_from_string(text));
    return text || !value;
}

static bool print_json(const struct row *row)
{
    AUTO_BUFFER struct buffer json = buffer_make(TEXT_MAX);

    json_open_object(&json, NULL);
    json_add_string(&json, "id", row->entry->id);
    json_add_bool(&json, "live", false);
    json_add_string(&json, "log", row->entry->target ?: row->entry->path);
    if (row->name[0])
        json_add_string(&json, "name", row->name);
    if (!copy_member(&json, "placement", &row->start, "placement") ||
        !copy_member(&json, "isolation", &row->start, "isolation") ||
        !copy_member(&json, "command", &row->start, "command") ||
        !copy_member(&json, "workspace", &row->start, "workspace") ||
        !copy_member(&json, "started", &row->start, "time") ||
        !copy_member(&json, "ended", &row->end, "time") ||
        !copy_member(&json, "exit_code", &row->end, "exit_code") ||
        !copy_member(&json, "totals", &row->end, "totals"))
        return false;
    return finish_json(&json, row->pending);
}

static bool print_row(const struct row *row)
{
    const struct record totals = {.json = json_object_get(row->end.json, "totals")};
    const json_t *what = json_object_get(row->start.json, "command");
    AUTO_BUFFER struct buffer words = buffer_make(TEXT_MAX);
    char started[32] = "-", ending[32] = "ended", denials[32] = "-", command[COMMAND_SHOWN];

    if (row->start.json)
        snprintf(started, sizeof(started), "%.19sZ", record_text(&row->start, "time"));
    if (!row->end.json)
        snprintf(ending, sizeof(ending), "%s",
                 row->start.json || row->name[0] ? "no end" : "no log");
    else if (json_object_get(row->end.json, "exit_code"))
        snprintf(ending, sizeof(ending), "exit %" PRIu64, record_number(&row->end, "exit_code"));
    if (totals.json)
        snprintf(denials, sizeof(denials), "%" PRIu64, record_number(&totals, "denials"));
    if (json_is_array(what) && json_array_size(what) == 0)
        buffer_append_string(&words, "(no command)");
    else if (what)
        describe_value(&words, "command", what);
    else if (row->start.json)
        buffer_printf(&words, "(around %s)", record_text(&row->start, "target"));
    describe_copy(command, sizeof(command), buffer_view(&words));
    show(ROW, row->entry->id, row->name[0] ? row->name : "-", started, ending, denials,
         command[0] ? command : "-");
    return !words.failed;
}

static bool print_entry(struct log_list *list, struct log_entry *entry, struct listing *listing,
                        struct error *error)
{
    const char *which = listing->which;
    CLEANUP(summary_free) struct summary start = {0}, summary = {0};
    struct row row;

    if (which && strcmp(which, entry->id) != 0) {
        if (!summary_read(list, entry, SUMMARY_START, &start, error))
            return false;
        if (strcmp(which, start.name) != 0)
            return true;
    }
    if (!summary_read(list, entry, SUMMARY_START | SUMMARY_END, &summary, error))
        return false;
    if (!summary.is_sandbox)
        return true;
    row = (struct row){entry,
                       summary.name,
                       {.json = summary.start},
                       {.json = summary.end},
                       pendings_find(&listing->pendings, entry->id)};
    if (row.pending &&
        (row.pending->is_live || (!which && strcmp(row.pending->id, entry->id) != 0)))
        row.pending = NULL; /* it is shown with the sandbox that resumed it */
    if (listing->ended++ == 0 && !listing->as_json)
        show(ROW, "PAST", "NAME", "STARTED", "END", "DENIALS", "COMMAND");
    return (listing->as_json ? print_json(&row) : print_row(&row)) || error_no_memory(error);
}

/* Oldest first. With `which`, only those with that id or name. */
static bool print_ended(const struct instances *instances, struct listing *listing)
{
    const char *which = listing->which;
    CLEANUP(log_list_free) struct log_list list = {0};
    struct error error;
    size_t failures = 0;

    if (!log_list_load(&list, &error)) {
        say("%s", error.message);
        return false;
    }
    for (size_t i = 0; i < list.count; i++) {
        if (log_entry_is_live(list.by_age[i], instances) ||
            print_entry(&list, list.by_age[i], listing, &error))
            continue;
        say("%s", error.message);
        failures++;
    }
    if (failures > 0)
        say("the list lacks %zu log%s that could not be read", failures, plural(failures));
    else if (listing->ended == 0 && instances->count == 0 && which)
        say("no sandbox of yours has the name or id \"%s\"", which);
    else if (listing->ended == 0 && instances->count == 0)
        say("no sandbox of yours is live, or has left a log");
    return failures == 0;
}

static bool print_waiting_json(struct pending *pending)
{
    AUTO_BUFFER struct buffer json = buffer_make(TEXT_MAX);

    json_open_object(&json, NULL);
    json_add_string(&json, "id", pending->id);
    json_add_bool(&json, "live", pending->is_live);
    if (pending->name)
        json_add_string(&json, "name", pending->name);
    if (pending->workspace)
        json_add_string(&json, "workspace", pending->workspace);
    return finish_json(&json, pending);
}

static int by_start(const void *left, const void *right)
{
    const struct pending *a = left, *b = right;

    return (a->started > b->started) - (a->started < b->started) ?: strcmp(a->id, b->id);
}

/*
 * What no object has shown, oldest first; this leaves `pendings` unfit for a search. Without --all,
 * a reader of --json takes each object for a live sandbox, so the others go to standard error.
 */
static void print_waiting(struct listing *listing, bool all)
{
    const struct pendings *pendings = &listing->pendings;
    const char *which = listing->which;
    const struct pending *meant = which ? pendings_find(pendings, which) : NULL;
    size_t left = 0, omitted;

    for (size_t i = 0; i < pendings->count; i++) {
        struct pending *pending = &pendings->items[i];

        pending->is_shown |= !pending->waiting ||
                             (which && pending != meant && strcmp(pending->name ?: "", which) != 0);
        left += !pending->is_shown;
    }
    if (left == 0)
        return;
    qsort(pendings->items, pendings->count, sizeof(*pendings->items), by_start);
    omitted = all ? 0 : left - MIN(left, WAITING_SHOWN);
    if (!listing->as_json)
        show(WAITING_ROW, "WAITING", "NAME", "TO SEE IT", "CHANGES", "", "");
    for (size_t i = 0; i < pendings->count; i++) {
        struct pending *pending = &pendings->items[i];

        if (pending->is_shown || (!all && left-- > WAITING_SHOWN))
            continue;
        if (!listing->as_json)
            show(WAITING_ROW, pending->id, pending->name ?: "-", pending->command, pending->waiting,
                 pending->workspace ? ", in " : "", pending->workspace ?: "");
        else if (!all || !print_waiting_json(pending))
            say("waiting in %s: %s; to see it: %s", pending->id, pending->waiting,
                pending->command);
    }
    fflush(stdout);
    if (omitted > 0)
        say("changes wait in %zu more, which `fwctl status --all` lists", omitted);
}

int command_status(const struct options *options)
{
    CLEANUP(strings_free) struct strings remains = {0};
    CLEANUP(instances_free) struct instances instances = {0};
    CLEANUP(listeners_free) struct listeners listeners = {0};
    AUTO_CLOSE int network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    const char *which = options->operands[0];
    AUTO_BUFFER struct buffer advice = buffer_make(SPACE_ADVICE_MAX);
    bool is_in_force = false, is_whole;
    CLEANUP(listing_free) struct listing listing = {.which = which, .as_json = options->json};
    struct error error;

    /* A health check that kept its capabilities would be reported as a hazard. */
    fence_list_remains(&remains, &error);
    is_whole = privilege_drop(&error) && instances_list(&instances, which, &error) &&
               listeners_list(&listeners, which, &error);
    if (!is_whole ||
        (instances.count == 0 && !options->all && !instances_only(&instances, which, &error)))
        say("%s", error.message);
    for (size_t i = 0; !which && i < remains.count; i++)
        if (!instances_fencing(&instances, network, remains.items[i]))
            say("the rules of a fence remain%s%s, so that network is closed; `fwctl up` opens it "
                "to the policy again, and `fwctl down` removes them",
                remains.items[i][0] ? " on " : "", remains.items[i]);
    if (!pendings_load(&listing.pendings, false, &error))
        say("%s", error.message);
    for (size_t i = 0; i < instances.count; i++)
        is_in_force |= report(&instances, &instances.items[i], &listing);
    for (size_t i = 0; i < listeners.count; i++)
        print_listener(&listeners.items[i], &instances, options->json);
    if (options->all)
        is_whole &= print_ended(&instances, &listing);
    space_check(&listing.pendings, &advice);
    print_waiting(&listing, options->all);
    if (buffer_length(&advice) > 0)
        say("%s", buffer_string(&advice));
    return is_whole && (is_in_force || listing.ended > 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
