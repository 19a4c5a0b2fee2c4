#include "audit/read/aggregate.h"

#include <stdio.h>
#include <time.h>

#include "base/hash.h"
#include "base/list.h"

#define COPY(field, text) snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, text)

struct open_connection {
    struct table_entry entry;
    uint64_t conn;
    struct aggregate_row *host;
};

static void add(uint64_t *sum, uint64_t amount)
{
    *sum += MIN(amount, UINT64_MAX - *sum);
}

static void add_traffic(struct aggregate_traffic *sum, const struct aggregate_traffic *amount)
{
    add(&sum->lookups, amount->lookups);
    add(&sum->connections, amount->connections);
    add(&sum->requests, amount->requests);
    add(&sum->bytes_out, amount->bytes_out);
    add(&sum->bytes_in, amount->bytes_in);
}

static void add_period(struct aggregate_period *sum, const struct aggregate_period *amount)
{
    add(&sum->allowed, amount->allowed);
    add(&sum->observed, amount->observed);
    add(&sum->denied, amount->denied);
}

static bool parse_time(const char *text, uint64_t *milliseconds)
{
    struct tm date = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S.", &date);
    struct cursor fraction = cursor_from_string(rest ?: "");
    uint64_t part;

    if (date.tm_year <= 70 || !cursor_to_number(cursor_take_up_to(&fraction, 3), 10, 999, &part))
        return false;
    *milliseconds = (uint64_t)timegm(&date) * 1000 + part;
    return true;
}

/* The aggregate's clock never goes back, though the machine's may have. */
static void advance_clock(struct aggregate *aggregate, const struct record *record)
{
    uint64_t now;

    aggregate->period_ms = aggregate->period_ms ?: 1;
    if (!parse_time(record_text(record, "time"), &now))
        return;
    aggregate->first_ms = aggregate->first_ms ?: now;
    if (now > aggregate->first_ms + aggregate->span_ms)
        aggregate->span_ms = now - aggregate->first_ms;
    while (aggregate->span_ms / aggregate->period_ms >= AGGREGATE_PERIODS) {
        /* Each pair of periods becomes one. */
        for (size_t i = 1; i < AGGREGATE_PERIODS; i++) {
            add_period(&aggregate->periods[i / 2], &aggregate->periods[i]);
            aggregate->periods[i] = (struct aggregate_period){0};
        }
        aggregate->period_ms *= 2;
    }
}

static void count_verdict(struct aggregate *aggregate, struct aggregate_period amount)
{
    add_period(&aggregate->verdicts, &amount);
    add_period(&aggregate->periods[aggregate->span_ms / aggregate->period_ms], &amount);
}

/* Finds or makes a row. `*found` is NULL if the table is full. */
static bool find_row(struct aggregate_rows *rows, const struct aggregate_key *key,
                     struct aggregate_row **found)
{
    uint64_t hash = hash_bytes(cursor_from_string(key->host), key->port);
    AUTO_FREE struct aggregate_row *row = NULL;

    hash ^= hash_bytes(cursor_from_string(key->reason), UINT64_MAX);
    for (struct table_entry *at = table_first(&rows->table, hash); at; at = table_next(at)) {
        *found = CONTAINER_OF(at, struct aggregate_row, entry);
        if (memcmp(&(*found)->key, key, sizeof(*key)) == 0)
            return true;
    }
    *found = NULL;
    if (rows->count == AGGREGATE_ROWS_MAX) {
        rows->unlisted++;
        return true;
    }
    row = calloc(1, sizeof(*row));
    if (!row || !array_grow(&rows->items, rows->count, sizeof(struct aggregate_row *)) ||
        !table_insert(&rows->table, &row->entry, hash))
        return false;
    row->key = *key;
    *found = rows->items[rows->count++] = STEAL(row);
    return true;
}

static bool add_to_client(struct aggregate *aggregate, const struct record *record,
                          const struct aggregate_traffic *traffic, uint64_t denials)
{
    struct aggregate_key key = {0};
    struct aggregate_row *client;

    COPY(key.host, record_text(record, "client"));
    if (!key.host[0])
        return true;
    if (!find_row(&aggregate->clients, &key, &client))
        return false;
    if (!client)
        return true;
    add_traffic(&client->traffic, traffic);
    add(&client->count, denials);
    if (*record_text(record, "role"))
        COPY(client->detail, record_text(record, "role"));
    return true;
}

static uint64_t hash_conn(uint64_t conn)
{
    return hash_bytes(cursor_make(&conn, sizeof(conn)), 0);
}

static struct open_connection *find_open(const struct aggregate *aggregate, uint64_t conn)
{
    for (struct table_entry *at = table_first(&aggregate->open, hash_conn(conn)); at;
         at = table_next(at))
        if (CONTAINER_OF(at, struct open_connection, entry)->conn == conn)
            return CONTAINER_OF(at, struct open_connection, entry);
    return NULL;
}

static bool note_open(struct aggregate *aggregate, uint64_t conn, struct aggregate_row *host)
{
    struct open_connection *open;

    if (aggregate->open.count == AGGREGATE_OPEN_MAX || find_open(aggregate, conn))
        return true;
    open = calloc(1, sizeof(*open));
    if (!open || !table_insert(&aggregate->open, &open->entry, hash_conn(conn))) {
        free(open);
        return false;
    }
    open->conn = conn;
    open->host = host;
    return true;
}

static void release_open(struct table_entry *entry)
{
    free(CONTAINER_OF(entry, struct open_connection, entry));
}

static bool add_close(struct aggregate *aggregate, const struct record *record)
{
    struct open_connection *open = find_open(aggregate, record_number(record, "conn"));
    struct aggregate_traffic bytes = {.bytes_out = record_number(record, "bytes_out"),
                                      .bytes_in = record_number(record, "bytes_in")};

    add_traffic(&aggregate->traffic, &bytes);
    if (open) {
        add_traffic(&open->host->traffic, &bytes);
        table_remove(&aggregate->open, &open->entry);
        free(open);
    } else {
        aggregate->unattributed++;
    }
    return add_to_client(aggregate, record, &bytes, 0);
}

static bool add_connection(struct aggregate *aggregate, const struct record *record,
                           struct cursor event)
{
    struct aggregate_traffic one = {.lookups =
                                        cursor_equals(event, "dns") ? record_count(record) : 0,
                                    .connections = cursor_equals(event, "connect"),
                                    .requests = cursor_equals(event, "request")};
    struct aggregate_key key = {0};
    struct aggregate_row *host;

    COPY(key.host, record_text(record, "host"));
    add_traffic(&aggregate->traffic, &one);
    if (!add_to_client(aggregate, record, &one, 0) || !find_row(&aggregate->hosts, &key, &host))
        return false;
    if (!host)
        return true;
    add_traffic(&host->traffic, &one);
    return !one.connections || note_open(aggregate, record_number(record, "conn"), host);
}

static bool add_denial(struct aggregate *aggregate, const struct record *record,
                       struct cursor event, bool is_observed)
{
    struct aggregate_key key = {.is_observed = is_observed,
                                .is_drop = cursor_equals(event, "drop")};
    uint64_t count = record_count(record), port = record_number(record, "port");
    const char *detail = record_text(record, key.is_drop ? "protocol" : "detail");
    struct aggregate_row *row;

    if (record_repeats_denial(record, &aggregate->denied_conn))
        return true;
    count_verdict(aggregate, is_observed ? (struct aggregate_period){.observed = count}
                                         : (struct aggregate_period){.denied = count});
    key.port = port <= UINT16_MAX ? (uint16_t)port : 0;
    COPY(key.host, record_text(record, key.is_drop ? "address" : "host"));
    COPY(key.reason, record_text(record, "reason"));
    if (!find_row(&aggregate->denials, &key, &row))
        return false;
    if (row && row->count == 0) {
        COPY(row->detail, *detail ? detail : record_text(record, "rule"));
        COPY(row->address, key.is_drop ? "" : record_text(record, "address"));
    }
    if (row)
        add(&row->count, count);
    return is_observed || add_to_client(aggregate, record, &(struct aggregate_traffic){0}, count);
}

static bool add_verdict(struct aggregate *aggregate, const struct record *record,
                        struct cursor event)
{
    struct cursor verdict = cursor_from_string(record_text(record, "verdict"));

    if (cursor_equals(verdict, "allow")) {
        count_verdict(aggregate, (struct aggregate_period){.allowed = record_count(record)});
        return add_connection(aggregate, record, event);
    }
    if (cursor_equals(verdict, "observe"))
        return add_denial(aggregate, record, event, true) &&
               add_connection(aggregate, record, event);
    return !cursor_equals(verdict, "deny") || add_denial(aggregate, record, event, false);
}

static bool add_use(struct aggregate *aggregate, const struct record *record, const char *kind,
                    const char *what)
{
    struct aggregate_key key = {.is_denied = strcmp(record_text(record, "verdict"), "deny") == 0};
    const char *reason = record_text(record, "reason"), *detail = record_text(record, "detail");
    struct aggregate_row *row;

    COPY(key.reason, kind);
    COPY(key.host, what);
    if (!find_row(&aggregate->uses, &key, &row))
        return false;
    if (row && row->count == 0)
        snprintf(row->detail, sizeof(row->detail), "%.30s%s%.120s", reason,
                 *reason && *detail ? ": " : "",
                 *reason                         ? detail
                 : *record_text(record, "error") ? record_text(record, "error")
                                                 : record_text(record, "key"));
    if (row)
        add(&row->count, record_count(record));
    return true;
}

static bool add_push(struct aggregate *aggregate, const struct record *record)
{
    const json_t *refs = record_member(record, "refs");
    struct cursor path = cursor_from_string(record_text(record, "path"));
    char what[HOSTNAME_MAX];

    cursor_skip_suffix(&path, "/git-receive-pack");
    for (size_t i = 0; i < json_array_size(refs); i++) {
        snprintf(what, sizeof(what), "%.80s%.*s %.90s", record_text(record, "host"),
                 (int)MIN(path.length, 80), (const char *)path.data,
                 json_string_value(json_array_get(refs, i)) ?: "");
        if (!add_use(aggregate, record, "push", what))
            return false;
    }
    return true;
}

static bool add_service(struct aggregate *aggregate, const struct record *record)
{
    const char *user = record_text(record, "user");
    char kind[16], what[HOSTNAME_MAX];

    snprintf(kind, sizeof(kind), "%.7s %.6s", record_text(record, "event"),
             record_is(record, "ssh") ? record_text(record, "action") : "page");
    snprintf(what, sizeof(what), "%.32s%s%.80s%.90s%.40s", user, *user ? "@" : "",
             record_text(record, "host"), record_text(record, "path"),
             record_text(record, "namespace"));
    if (strcmp(record_text(record, "verdict"), "deny") == 0)
        count_verdict(aggregate, (struct aggregate_period){.denied = record_count(record)});
    return add_use(aggregate, record, kind, what);
}

static void add_notice(struct aggregate *aggregate, const struct record *record)
{
    static const char *const details[] = {"error", "cause", "host", "by", "path"};
    struct aggregate_notice *notice;

    if (aggregate->notice_count++ >= AGGREGATE_NOTICES_MAX)
        return;
    notice = &aggregate->notices[aggregate->notice_count - 1];
    notice->offset_ms = aggregate->span_ms;
    COPY(notice->event, record_text(record, "event"));
    for (size_t i = 0; i < ARRAY_SIZE(details) && !notice->detail[0]; i++)
        if (*record_text(record, details[i]))
            snprintf(notice->detail, sizeof(notice->detail), "%s: %.180s", details[i],
                     record_text(record, details[i]));
}

static bool is_one_of(struct cursor event, const char *words)
{
    struct cursor rest = cursor_from_string(words), word;

    while (cursor_take_word(&rest, &word))
        if (cursor_same(word, event))
            return true;
    return false;
}

bool aggregate_add(struct aggregate *aggregate, const struct record *record)
{
    struct cursor event = record->event;

    if (record_is_late(record) || cursor_equals(event, "seal"))
        return true; /* the timeline ends with the run */
    advance_clock(aggregate, record);
    if (!command_tree_add(&aggregate->commands, record))
        return false;
    if (is_one_of(event, "dns connect request drop"))
        return add_verdict(aggregate, record, event) && add_push(aggregate, record);
    if (record_is_service(record))
        return add_service(aggregate, record);
    if (cursor_equals(event, "close"))
        return add_close(aggregate, record);
    if (is_one_of(event, "policy restore restart interface gap"))
        add_notice(aggregate, record);
    if (is_one_of(event, "start restart"))
        table_free(&aggregate->open, release_open);
    aggregate->runs += cursor_equals(event, "start");
    return true;
}

static int compare_rows(const void *first, const void *second)
{
    const struct aggregate_row *rows[] = {*(struct aggregate_row *const *)first,
                                          *(struct aggregate_row *const *)second};
    uint64_t uses[2], bytes[2];

    for (size_t i = 0; i < 2; i++) {
        uses[i] = rows[i]->count + MAX(rows[i]->traffic.connections, rows[i]->traffic.requests);
        bytes[i] = rows[i]->traffic.bytes_out + rows[i]->traffic.bytes_in;
    }
    if (uses[0] != uses[1])
        return uses[0] > uses[1] ? -1 : 1;
    if (bytes[0] != bytes[1])
        return bytes[0] > bytes[1] ? -1 : 1;
    return memcmp(&rows[0]->key, &rows[1]->key, sizeof(rows[0]->key));
}

static void sort_rows(struct aggregate_rows *rows)
{
    if (rows->count > 0)
        qsort(rows->items, rows->count, sizeof(struct aggregate_row *), compare_rows);
}

void aggregate_sort(struct aggregate *aggregate)
{
    sort_rows(&aggregate->hosts);
    sort_rows(&aggregate->denials);
    sort_rows(&aggregate->clients);
    sort_rows(&aggregate->uses);
}

static void free_rows(struct aggregate_rows *rows)
{
    table_free(&rows->table, NULL);
    for (size_t i = 0; i < rows->count; i++)
        free(rows->items[i]);
    free(rows->items);
}

void aggregate_free(struct aggregate *aggregate)
{
    table_free(&aggregate->open, release_open);
    command_tree_free(&aggregate->commands);
    free_rows(&aggregate->hosts);
    free_rows(&aggregate->denials);
    free_rows(&aggregate->clients);
    free_rows(&aggregate->uses);
}
