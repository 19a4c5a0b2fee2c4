#include "audit/read/verify_statement.h"

#include <inttypes.h>
#include <stdio.h>

#include "audit/chain.h"
#include "audit/read/describe.h"

enum {
    WARNINGS_MAX = 32,
    WARNING_SIZE = 1024,
    NOTES_MAX = 64,
    WORDS_MAX = 4 * AUDIT_RECORD_MAX,
};

static const struct {
    const char *key, *name;
} kinds[BOUNDARY_KINDS] = {
    [BOUNDARY_NETWORK] = {"network", "network"},
    [BOUNDARY_FILES] = {"files", "files"},
    [BOUNDARY_SYSCALLS] = {"syscalls", "system calls"},
    [BOUNDARY_RESOURCES] = {"resources", "resources"},
    [BOUNDARY_PROCESS] = {"process", "process"},
};

#define COPY(array, string) snprintf(array, sizeof(array), "%s", string)

struct statement *statement_new(const char *id)
{
    struct statement *statement = calloc(1, sizeof(*statement));

    if (!statement)
        return NULL;
    COPY(statement->id, id);
    statement->exit_code = -1;
    for (size_t i = 0; i < BOUNDARY_KINDS; i++)
        statement->boundaries[i].name = kinds[i].name;
    return statement;
}

static void forget_readings(struct statement *statement)
{
    json_decref(STEAL(statement->first_boundaries));
    json_decref(STEAL(statement->reloaded_network));
}

void statement_free(struct statement *statement)
{
    forget_readings(statement);
    strings_free(&statement->warnings);
    free(statement->notes);
    free(statement);
}

PRINTF(2, 3) static bool warn(struct statement *statement, const char *format, ...)
{
    char text[WARNING_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    return strings_add(&statement->warnings, text);
}

static bool describe(char *to, size_t size, const char *key, const json_t *value)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);

    describe_value(&words, key, value);
    describe_copy(to, size, buffer_view(&words));
    return !words.failed;
}

static bool add_hazards(struct statement *statement, const json_t *hazards)
{
    size_t count = json_array_size(hazards);

    for (size_t i = 0; i < MIN(count, WARNINGS_MAX); i++)
        if (!warn(statement, "hazard: %s", json_string_value(json_array_get(hazards, i)) ?: ""))
            return false;
    return count <= WARNINGS_MAX || warn(statement, "and %zu more hazards", count - WARNINGS_MAX);
}

static bool add_parent(struct statement *statement, const struct record *record)
{
    const char *parent = record_text(record, "parent");

    if (!parent[0] || statement->has_had_parent)
        return true;
    statement->has_had_parent = true;
    return warn(statement, "the parent proxy %s resolved names, so addresses were not vetted",
                parent);
}

/* Takes `start`, or a `publish` record. */
static bool add_published(struct statement *statement, const struct record *record)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);

    buffer_append_string(&words, statement->published);
    if (record_is(record, "publish"))
        buffer_printf(&words, "%s%" PRIu64 " at localhost:%" PRIu64 " from %.19sZ",
                      statement->published[0] ? ", " : "", record_number(record, "port"),
                      record_number(record, "host_port"), record_text(record, "time"));
    else
        describe_published(&words, record_tree(record));
    describe_copy(statement->published, sizeof(statement->published), buffer_view(&words));
    return !words.failed;
}

static bool add_start(struct statement *statement, const struct record *record)
{
    const json_t *command = record_member(record, "command");
    const json_t *guest = record_member(record, "guest");
    json_t *boundaries = record_member(record, "boundaries");

    COPY(statement->name, record_text(record, "name"));
    COPY(statement->placement, record_text(record, "placement"));
    COPY(statement->mode, record_text(record, "mode"));
    COPY(statement->started, record_text(record, "time"));
    COPY(statement->policy_hash, record_text(record, "policy_hash"));
    COPY(statement->last_policy_hash, record_text(record, "policy_hash"));
    COPY(statement->ceiling_hash, record_text(record, "ceiling_hash"));
    COPY(statement->kernel_hash, record_text(record, "kernel_hash"));
    statement->has_key = record_text(record, "key_id")[0];
    statement->is_review = strcmp(record_text(record, "workspace_mode"), "review") == 0;
    statement->first_boundaries = json_incref(boundaries);
    for (size_t i = 0; i < BOUNDARY_KINDS; i++) {
        struct boundary *boundary = &statement->boundaries[i];
        const json_t *reading = json_object_get(boundaries, kinds[i].key);

        if (!reading)
            boundary->state = BOUNDARY_ABSENT;
        else if (!describe(boundary->in_force, sizeof(boundary->in_force), "", reading))
            return false;
    }
    statement->is_idle = json_is_array(command) && json_array_size(command) == 0;
    return (!command || statement->is_idle ||
            describe(statement->command, sizeof(statement->command), "command", command)) &&
           (!guest || describe(statement->guest, sizeof(statement->guest), "", guest)) &&
           add_published(statement, record) &&
           add_hazards(statement, record_member(record, "hazards")) &&
           add_parent(statement, record);
}

/* A refused reload has an `error`, or only a `count`, and changed nothing. */
static void add_policy(struct statement *statement, const struct record *record)
{
    json_t *network = json_object_get(record_member(record, "boundaries"), "network");

    if (record_member(record, "error") || record_member(record, "count"))
        return;
    statement->policy_changes++;
    statement->has_ceiling_changed |=
        record_member(record, "ceiling_hash") &&
        strcmp(statement->ceiling_hash, record_text(record, "ceiling_hash")) != 0;
    if (record_text(record, "policy_hash")[0])
        COPY(statement->last_policy_hash, record_text(record, "policy_hash"));
    if (network) {
        json_decref(statement->reloaded_network);
        statement->reloaded_network = json_incref(network);
    }
}

/* The members of `a` that `b` lacks, and those that differ if `a` is `last`, as `last` has them. */
static void add_differences(struct buffer *words, const json_t *a, const json_t *b,
                            const json_t *last)
{
    const char *key;
    json_t *value;

    json_object_foreach((json_t *)a, key, value) {
        const json_t *other = json_object_get(b, key);

        if (other && (a != last || json_equal(value, other)))
            continue;
        buffer_append_string(words, buffer_length(words) > 0 ? "; " : "");
        describe_member(words, key, json_object_get(last, key));
    }
}

static bool compare(struct boundary *boundary, const json_t *first, const json_t *reloaded,
                    const json_t *last)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    const json_t *due = reloaded ?: first;

    if (!first || !last)
        return true;
    if (json_equal(due, last)) {
        boundary->state = json_equal(first, last) ? BOUNDARY_UNCHANGED : BOUNDARY_RELOADED;
        due = first;
    } else {
        boundary->state = BOUNDARY_CHANGED;
    }
    add_differences(&words, last, due, last);
    add_differences(&words, due, last, last);
    describe_copy(boundary->changes, sizeof(boundary->changes), buffer_view(&words));
    return !words.failed;
}

/* Takes the words out of `words`. If there are none, it adds no note. */
static bool add_note(struct statement *statement, const char *label, struct buffer *words)
{
    struct change_note *note;

    if (words->failed || buffer_length(words) == 0)
        return !words->failed;
    if (statement->note_count == NOTES_MAX) {
        memmove(statement->notes, statement->notes + 1, --statement->note_count * sizeof(*note));
        statement->has_more_notes = true;
    }
    note = ARRAY_PUSH(statement->notes, statement->note_count);
    if (!note)
        return false;
    note->label = label;
    describe_copy(note->text, sizeof(note->text), buffer_view(words));
    buffer_truncate(words, 0);
    return true;
}

static bool note_member(struct statement *statement, const char *label, const struct record *record,
                        const char *key)
{
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    const json_t *value = record_member(record, key);

    if (value)
        describe_value(&words, "", value);
    return add_note(statement, label, &words);
}

bool statement_add_late(struct statement *statement, const struct record *record)
{
    static const char *const facts[] = {"path_count", "protected_count", "forced", "truncated",
                                        "changes_hash"};
    AUTO_BUFFER struct buffer words = buffer_make(WORDS_MAX);
    const char *label = record_is(record, "apply")  ? "applied"
                        : record_is(record, "undo") ? "undone"
                                                    : "discarded";

    buffer_append_string(&words, record_text(record, "time"));
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
        const json_t *value = record_member(record, facts[i]);

        if (value) {
            buffer_append_string(&words, "; ");
            describe_member(&words, facts[i], value);
        }
    }
    return add_note(statement, label, &words) && note_member(statement, "paths", record, "paths") &&
           note_member(statement, "protected", record, "protected") &&
           note_member(statement, "refs", record, "refs");
}

/* Near limits.log, a `gap` record has only a `count`. */
static bool add_gap(struct statement *statement, const struct record *record)
{
    bool is_covered = json_is_true(record_member(record, "covered"));

    if (!record_text(record, "path")[0] || statement->listed_gaps == WARNINGS_MAX)
        return true;
    statement->listed_gaps++;
    return warn(statement, "gap in `%.16s` at %.32s, %s: %s", record_text(record, "protection"),
                record_text(record, "time"), is_covered ? "restored" : "NOT restored",
                record_text(record, "path"));
}

static bool add_end(struct statement *statement, const struct record *record)
{
    const json_t *boundaries = record_member(record, "boundaries");

    COPY(statement->ended, record_text(record, "time"));
    statement->gaps = MAX(statement->gaps, record_number(record, "gaps"));
    if (record_member(record, "exit_code"))
        statement->exit_code = (int)MIN(record_number(record, "exit_code"), INT_MAX);
    for (size_t i = 0; i < BOUNDARY_KINDS; i++)
        if (!compare(&statement->boundaries[i],
                     json_object_get(statement->first_boundaries, kinds[i].key),
                     i == BOUNDARY_NETWORK ? statement->reloaded_network : NULL,
                     json_object_get(boundaries, kinds[i].key)))
            return false;
    return !record_text(record, "waiting")[0] ||
           (note_member(statement, "waited", record, "waiting") &&
            note_member(statement, "changes hash", record, "changes_hash"));
}

static void count_if(bool is_one, const struct record *record, uint64_t *sum)
{
    if (is_one)
        *sum += MIN(record_count(record), UINT64_MAX - *sum);
}

static void count_use(struct statement *statement, const struct record *record)
{
    bool is_denied = strcmp(record_text(record, "verdict"), "deny") == 0;
    const bool is_one[USE_KINDS] = {
        [USE_PUSH] =
            record_is(record, "request") && (json_array_size(record_member(record, "refs")) > 0 ||
                                             strcmp(record_text(record, "reason"), "git-ref") == 0),
        [USE_SSH] = record_is(record, "ssh") && strcmp(record_text(record, "action"), "list") != 0,
        [USE_BROWSER] = record_is(record, "browser"),
    };

    for (size_t i = 0; i < USE_KINDS; i++)
        count_if(is_one[i], record,
                 is_denied ? &statement->uses[i].denied : &statement->uses[i].allowed);
}

bool statement_add(struct statement *statement, const struct record *record)
{
    const json_t *holds = record_member(record, "holds");

    statement->is_sealed = statement->ended[0] && record_is(record, "seal");
    count_if(strcmp(record_text(record, "verdict"), "observe") == 0, record, &statement->observed);
    count_if(record_is(record, "restore"), record,
             json_is_false(holds) ? &statement->failed_restores : &statement->restores);
    count_if(record_is(record, "exec"), record, &statement->execs);
    count_use(statement, record);
    count_if(record_is(record, "gap"), record, &statement->gaps);
    count_if(record_is(record, "restart"), record, &statement->restarts);
    count_if(record_is(record, "interface") && !json_is_true(holds), record,
             &statement->interface_faults);
    statement->lost_gate |= record_text(record, "gate_death")[0] != '\0';
    if (record_is(record, "policy")) {
        add_policy(statement, record);
        return add_parent(statement, record);
    }
    if (record_is(record, "rotate") && !statement->name[0])
        COPY(statement->name, record_text(record, "name"));
    if (record_is(record, "gap"))
        return add_gap(statement, record);
    if (record_is(record, "publish"))
        return add_published(statement, record);
    if (record_is(record, "start"))
        return add_start(statement, record);
    return !record_is(record, "end") || add_end(statement, record);
}

static bool warn_of(struct statement *statement, uint64_t count, const char *what,
                    const char *consequence)
{
    return count == 0 || warn(statement, "%s (%" PRIu64 " time%s): %s", what, count,
                              count == 1 ? "" : "s", consequence);
}

bool statement_finish(struct statement *statement)
{
    bool has_observed = statement->observed > 0 || strcmp(statement->mode, "observe") == 0;
    struct boundary *files = &statement->boundaries[BOUNDARY_FILES];

    forget_readings(statement);
    if (statement->gaps > 0 && files->state != BOUNDARY_CHANGED)
        files->state = BOUNDARY_LAPSED;
    for (size_t i = 0; i < BOUNDARY_KINDS; i++)
        if (statement->boundaries[i].state == BOUNDARY_CHANGED &&
            !warn(statement, "%s: not at the end what was put in force", kinds[i].name))
            return false;
    return warn_of(statement, statement->gaps, "the protection of a path lapsed",
                   "the real file may have been read or changed") &&
           (statement->ended[0] || warn(statement, "the log does not show that it ended")) &&
           (!has_observed || warn(statement,
                                  "observe mode: the allowlist was not enforced, and %" PRIu64
                                  " passed that it would deny",
                                  statement->observed)) &&
           warn_of(statement, statement->restores, "the kernel's rules had to be restored",
                   "traffic may have passed unlogged") &&
           warn_of(statement, statement->failed_restores,
                   "the kernel's rules could not be restored",
                   "traffic may have passed unlogged") &&
           warn_of(statement, statement->interface_faults, "the interface could not be held",
                   "traffic may have passed unlogged") &&
           (!statement->lost_gate ||
            warn(statement,
                 "the gate had died by the end: connections that were open have no `close`")) &&
           warn_of(statement, statement->restarts, "the gate was restarted",
                   "connections that were open have no `close`");
}

const char *boundary_state_name(enum boundary_state state)
{
    static const char *const names[] = {
        [BOUNDARY_UNKNOWN] = "checked at the start only",
        [BOUNDARY_ABSENT] = "not bounded by fwctl",
        [BOUNDARY_UNCHANGED] = "unchanged at the end",
        [BOUNDARY_RELOADED] = "changed only with the policy",
        [BOUNDARY_CHANGED] = "CHANGED at the end",
        [BOUNDARY_LAPSED] = "LAPSED during the run",
    };

    return names[state];
}
