#include "fwctl/logs/status.h"

#include <inttypes.h>
#include <stdio.h>

#include "audit/chain.h"
#include "audit/read/describe.h"
#include "base/json.h"
#include "fwctl/logs/summary.h"
#include "fwctl/say.h"

#define ROW "%-8s %-14s %-20s %-9s %7s  %s"

enum {
    COMMAND_SHOWN = 60,
    TEXT_MAX = 8 * AUDIT_RECORD_MAX,
};

/* Either record may have no `json`. */
struct row {
    const struct logs_entry *entry;
    const char *name;
    struct record start, end;
};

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

static bool print_entry(struct logs_list *list, struct logs_entry *entry, const char *which,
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

bool logs_status_print(const struct instances *instances, const char *which, bool as_json,
                       size_t *count, struct error *error)
{
    CLEANUP(logs_list_free) struct logs_list list = {0};
    size_t failures = 0;

    *count = 0;
    if (!logs_list_load(&list, error))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        if (logs_entry_is_live(list.by_age[i], instances) ||
            print_entry(&list, list.by_age[i], which, as_json, count, error))
            continue;
        say("%s", error->message);
        failures++;
    }
    return failures == 0 || error_set(error, "the list lacks %zu log%s that could not be read",
                                      failures, failures == 1 ? "" : "s");
}
