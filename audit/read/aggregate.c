#include "audit/read/aggregate.h"

#include <stdio.h>
#include <time.h>

#include "base/hash.h"
#include "base/list.h"

#define COPY(field, text) snprintf(field, sizeof(field), "%.*s", (int)sizeof(field) - 1, text)

struct open_connection {
    struct table_entry entry;
    uint64_t conn;
    struct tally_row *host;
};

static void add(uint64_t *sum, uint64_t amount)
{
    *sum += MIN(amount, UINT64_MAX - *sum);
}

static void add_traffic(struct tally_traffic *sum, const struct tally_traffic *amount)
{
    add(&sum->lookups, amount->lookups);
    add(&sum->connections, amount->connections);
    add(&sum->requests, amount->requests);
    add(&sum->bytes_out, amount->bytes_out);
    add(&sum->bytes_in, amount->bytes_in);
}

static void add_period(struct tally_period *sum, const struct tally_period *amount)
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

static void widen_periods(struct tally *tally)
{
    for (size_t i = 1; i < TALLY_PERIODS; i++) {
        add_period(&tally->periods[i / 2], &tally->periods[i]);
        tally->periods[i] = (struct tally_period){0};
    }
    tally->period_ms *= 2;
}

/* The tally's clock never goes back, though the machine's may have. */
static void advance_clock(struct tally *tally, const struct record *record)
{
    uint64_t now;

    tally->period_ms = tally->period_ms ?: 1;
    if (!parse_time(record_text(record, "time"), &now))
        return;
    tally->first_ms = tally->first_ms ?: now;
    if (now > tally->first_ms + tally->span_ms)
        tally->span_ms = now - tally->first_ms;
    while (tally->span_ms / tally->period_ms >= TALLY_PERIODS)
        widen_periods(tally);
}

static void count_verdict(struct tally *tally, struct tally_period amount)
{
    add_period(&tally->verdicts, &amount);
    add_period(&tally->periods[tally->span_ms / tally->period_ms], &amount);
}

/* Finds or makes a row. `*found` is NULL if the table is full. */
static bool find_row(struct tally_rows *rows, const struct tally_key *key, struct tally_row **found)
{
    uint64_t hash = hash_bytes(cursor_from_string(key->host), key->port);
    AUTO_FREE struct tally_row *row = NULL;

    hash ^= hash_bytes(cursor_from_string(key->reason), UINT64_MAX);
    for (struct table_entry *at = table_first(&rows->table, hash); at; at = table_next(at)) {
        *found = CONTAINER_OF(at, struct tally_row, entry);
        if (memcmp(&(*found)->key, key, sizeof(*key)) == 0)
            return true;
    }
    *found = NULL;
    if (rows->count == TALLY_ROWS_MAX) {
        rows->unlisted++;
        return true;
    }
    row = calloc(1, sizeof(*row));
    if (!row || !array_grow(&rows->items, rows->count, sizeof(struct tally_row *)) ||
        !table_insert(&rows->table, &row->entry, hash))
        return false;
    row->key = *key;
    *found = rows->items[rows->count++] = STEAL(row);
    return true;
}

static bool add_to_client(struct tally *tally, const struct record *record,
                          const struct tally_traffic *traffic, uint64_t denials)
{
    struct tally_key key = {0};
    struct tally_row *client;

    COPY(key.host, record_text(record, "client"));
    if (!key.host[0])
        return true;
    if (!find_row(&tally->clients, &key, &client))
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

static struct open_connection *find_open(const struct tally *tally, uint64_t conn)
{
    for (struct table_entry *at = table_first(&tally->open, hash_conn(conn)); at;
         at = table_next(at))
        if (CONTAINER_OF(at, struct open_connection, entry)->conn == conn)
            return CONTAINER_OF(at, struct open_connection, entry);
    return NULL;
}

static bool note_open(struct tally *tally, uint64_t conn, struct tally_row *host)
{
    struct open_connection *open;

    if (tally->open.count == TALLY_OPEN_MAX || find_open(tally, conn))
        return true;
    open = calloc(1, sizeof(*open));
    if (!open || !table_insert(&tally->open, &open->entry, hash_conn(conn))) {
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

static bool add_close(struct tally *tally, const struct record *record)
{
    struct open_connection *open = find_open(tally, record_number(record, "conn"));
    struct tally_traffic bytes = {.bytes_out = record_number(record, "bytes_out"),
                                  .bytes_in = record_number(record, "bytes_in")};

    add_traffic(&tally->traffic, &bytes);
    if (open) {
        add_traffic(&open->host->traffic, &bytes);
        table_remove(&tally->open, &open->entry);
        free(open);
    } else {
        tally->unattributed++;
    }
    return add_to_client(tally, record, &bytes, 0);
}

static bool add_passage(struct tally *tally, const struct record *record, struct cursor event)
{
    struct tally_traffic one = {.lookups = cursor_equals(event, "dns") ? record_count(record) : 0,
                                .connections = cursor_equals(event, "connect"),
                                .requests = cursor_equals(event, "request")};
    struct tally_key key = {0};
    struct tally_row *host;

    COPY(key.host, record_text(record, "host"));
    add_traffic(&tally->traffic, &one);
    if (!add_to_client(tally, record, &one, 0) || !find_row(&tally->hosts, &key, &host))
        return false;
    if (!host)
        return true;
    add_traffic(&host->traffic, &one);
    return !one.connections || note_open(tally, record_number(record, "conn"), host);
}

static bool add_denial(struct tally *tally, const struct record *record, struct cursor event,
                       bool is_observed)
{
    struct tally_key key = {.is_observed = is_observed, .is_drop = cursor_equals(event, "drop")};
    uint64_t count = record_count(record), port = record_number(record, "port");
    uint64_t conn = record_number(record, "conn"), earlier = tally->denied_conn;
    const char *detail = record_text(record, key.is_drop ? "protocol" : "detail");
    struct tally_row *row;

    /* A refused HTTP request is logged twice: as a connection, and then as the request. */
    tally->denied_conn = cursor_equals(event, "connect") ? conn : 0;
    if (conn && conn == earlier && cursor_equals(event, "request"))
        return true;
    count_verdict(tally, is_observed ? (struct tally_period){.observed = count}
                                     : (struct tally_period){.denied = count});
    key.port = port <= UINT16_MAX ? (uint16_t)port : 0;
    COPY(key.host, record_text(record, key.is_drop ? "address" : "host"));
    COPY(key.reason, record_text(record, "reason"));
    if (!find_row(&tally->denials, &key, &row))
        return false;
    if (row && row->count == 0) {
        COPY(row->detail, *detail ? detail : record_text(record, "rule"));
        COPY(row->address, key.is_drop ? "" : record_text(record, "address"));
    }
    if (row)
        add(&row->count, count);
    return is_observed || add_to_client(tally, record, &(struct tally_traffic){0}, count);
}

static bool add_verdict(struct tally *tally, const struct record *record, struct cursor event)
{
    struct cursor verdict = cursor_from_string(record_text(record, "verdict"));

    if (cursor_equals(verdict, "allow")) {
        count_verdict(tally, (struct tally_period){.allowed = record_count(record)});
        return add_passage(tally, record, event);
    }
    if (cursor_equals(verdict, "observe"))
        return add_denial(tally, record, event, true) && add_passage(tally, record, event);
    return !cursor_equals(verdict, "deny") || add_denial(tally, record, event, false);
}

static void add_notice(struct tally *tally, const struct record *record)
{
    static const char *const details[] = {"error", "cause", "host", "by"};
    struct tally_notice *notice;

    if (tally->notice_count++ >= TALLY_NOTICES_MAX)
        return;
    notice = &tally->notices[tally->notice_count - 1];
    notice->offset_ms = tally->span_ms;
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
        if (word.length == event.length && memcmp(word.data, event.data, word.length) == 0)
            return true;
    return false;
}

bool tally_add(struct tally *tally, const struct record *record)
{
    struct cursor event = cursor_from_string(record_text(record, "event"));

    advance_clock(tally, record);
    if (is_one_of(event, "dns connect request drop"))
        return add_verdict(tally, record, event);
    if (cursor_equals(event, "close"))
        return add_close(tally, record);
    if (is_one_of(event, "policy restore restart interface"))
        add_notice(tally, record);
    if (is_one_of(event, "start restart"))
        table_free(&tally->open, release_open);
    tally->runs += cursor_equals(event, "start");
    return true;
}

static int compare_rows(const void *first, const void *second)
{
    const struct tally_row *rows[] = {*(struct tally_row *const *)first,
                                      *(struct tally_row *const *)second};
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

static void sort_rows(struct tally_rows *rows)
{
    if (rows->count > 0)
        qsort(rows->items, rows->count, sizeof(struct tally_row *), compare_rows);
}

void tally_sort(struct tally *tally)
{
    sort_rows(&tally->hosts);
    sort_rows(&tally->denials);
    sort_rows(&tally->clients);
}

static void free_rows(struct tally_rows *rows)
{
    table_free(&rows->table, NULL);
    for (size_t i = 0; i < rows->count; i++)
        free(rows->items[i]);
    free(rows->items);
}

void tally_free(struct tally *tally)
{
    table_free(&tally->open, release_open);
    free_rows(&tally->hosts);
    free_rows(&tally->denials);
    free_rows(&tally->clients);
}
