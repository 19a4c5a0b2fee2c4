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
#include "fwctl/firewall/fence.h"
#include "fwctl/instance.h"
#include "fwctl/logs/list.h"
#include "fwctl/logs/space.h"
#include "fwctl/say.h"

#define ROW "%-8s %-14s %-20s %-9s %7s  %s"

enum {
    COMMAND_SHOWN = 60,
    TEXT_MAX = 8 * AUDIT_RECORD_MAX,
};

/* Either record may have no `json`. */
struct row {
    const struct log_entry *entry;
    const char *name;
    struct record start, end;
};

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

static void print_status(const json_t *status, const json_t *network, bool is_server)
{
    const json_t *totals = json_object_get(status, "totals");
    const char *name = text(status, "name");

    show("%s%s%s%s: %s, %s %s", text(status, "id"), name[0] ? " (" : "", name, name[0] ? ")" : "",
         text(status, "placement"), is_server ? "at" : "around", text(status, "target"));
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
    print_each(json_object_get(status, "policy_files"), "from");
    show("  log      %s", text(status, "log"));
    show("  so far   %lld queries and %lld connections allowed, %lld denials",
         number(totals, "queries"), number(totals, "connections"), number(totals, "denials"));
    if (text(status, "reload_error")[0])
        show("  warning  the last reload failed: %s", text(status, "reload_error"));
    print_each(json_object_get(status, "hazards"), "warning");
}

/* Returns whether it is in force. */
static bool report(const struct instances *instances, const struct instance *instance, bool as_json)
{
    AUTO_BUFFER struct buffer reply = buffer_make(AUDIT_RECORD_MAX);
    json_auto_t *status = NULL;
    const json_t *network;

    if (instance_ask(instances, instance, CONTROL_STATUS, &reply) != CONTROL_DONE) {
        say("%s", buffer_string(&reply));
        return false;
    }
    status = json_loads(buffer_string(&reply), 0, NULL);
    network = json_object_get(json_object_get(status, "boundaries"), "network");
    if (as_json)
        puts(buffer_string(&reply));
    else
        print_status(status, network, instance_is_server(instance));
    return json_is_true(json_object_get(status, "serving")) &&
           (instance_is_server(instance) || number(network, "rules") > 0);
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
    AUTO_BUFFER struct buffer json = buffer_make(TEXT_MAX), safe = buffer_make(TEXT_MAX);

    json_open_object(&json, NULL);
    json_add_string(&json, "id", row->entry->id);
    json_add_bool(&json, "live", false);
    json_add_string(&json, "log", row->entry->target ?: row->entry->path);
    if (row->name[0])
        json_add_string(&json, "name", row->name);
    if (!copy_member(&json, "placement", &row->start, "placement") ||
        !copy_member(&json, "command", &row->start, "command") ||
        !copy_member(&json, "workspace", &row->start, "workspace") ||
        !copy_member(&json, "started", &row->start, "time") ||
        !copy_member(&json, "ended", &row->end, "time") ||
        !copy_member(&json, "exit_code", &row->end, "exit_code") ||
        !copy_member(&json, "totals", &row->end, "totals"))
        return false;
    json_close_object(&json);
    say_append_safely(&safe, buffer_view(&json));
    if (json.failed || safe.failed)
        return false;
    puts(buffer_string(&safe));
    return true;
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
    if (what)
        describe_value(&words, "", what);
    else if (row->start.json)
        buffer_printf(&words, "(around %s)", record_text(&row->start, "target"));
    describe_copy(command, sizeof(command), buffer_view(&words));
    show(ROW, row->entry->id, row->name[0] ? row->name : "-", started, ending, denials,
         command[0] ? command : "-");
    return !words.failed;
}

static bool print_entry(struct log_list *list, struct log_entry *entry, const char *which,
                        bool as_json, size_t *count, struct error *error)
{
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
    row = (struct row){entry, summary.name, {.json = summary.start}, {.json = summary.end}};
    if ((*count)++ == 0 && !as_json)
        show(ROW, "PAST", "NAME", "STARTED", "END", "DENIALS", "COMMAND");
    return (as_json ? print_json(&row) : print_row(&row)) || error_no_memory(error);
}

/* Oldest first. With `which`, only those with that id or name. `count` gets how many there were. */
static bool print_ended(const struct instances *instances, const char *which, bool as_json,
                        size_t *count)
{
    CLEANUP(log_list_free) struct log_list list = {0};
    struct error error;
    size_t failures = 0;

    if (!log_list_load(&list, &error)) {
        say("%s", error.message);
        return false;
    }
    for (size_t i = 0; i < list.count; i++) {
        if (log_entry_is_live(list.by_age[i], instances) ||
            print_entry(&list, list.by_age[i], which, as_json, count, &error))
            continue;
        say("%s", error.message);
        failures++;
    }
    if (failures > 0)
        say("the list lacks %zu log%s that could not be read", failures, plural(failures));
    else if (*count == 0 && instances->count == 0 && which)
        say("no sandbox of yours has the name or id \"%s\"", which);
    else if (*count == 0 && instances->count == 0)
        say("no sandbox of yours is live, or has left a log");
    return failures == 0;
}

int command_status(const struct options *options)
{
    CLEANUP(strings_free) struct strings remains = {0};
    CLEANUP(instances_free) struct instances instances = {0};
    AUTO_CLOSE int network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    const char *which = options->operands[0];
    AUTO_BUFFER struct buffer advice = buffer_make(SPACE_ADVICE_MAX);
    bool is_in_force = false, is_whole;
    size_t ended = 0;
    struct error error;

    /* A health check that kept its capabilities would be reported as a hazard. */
    fence_list_remains(&remains, &error);
    is_whole = privilege_drop(&error) && instances_list(&instances, which, &error);
    if (!is_whole ||
        (instances.count == 0 && !options->all && !instances_only(&instances, which, &error)))
        say("%s", error.message);
    for (size_t i = 0; !which && i < remains.count; i++)
        if (!instances_fencing(&instances, network, remains.items[i]))
            say("the rules of a fence remain%s%s, so that network is closed; `fwctl up` opens it "
                "to the policy again, and `fwctl down` removes them",
                remains.items[i][0] ? " on " : "", remains.items[i]);
    for (size_t i = 0; i < instances.count; i++)
        is_in_force |= report(&instances, &instances.items[i], options->json);
    if (options->all)
        is_whole &= print_ended(&instances, which, options->json, &ended);
    if (space_check(&advice) != SPACE_ENOUGH)
        say("%s", buffer_string(&advice));
    return is_whole && (is_in_force || ended > 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}
