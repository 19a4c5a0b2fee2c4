/*
 * Writes the log of a busy sandbox to standard output, with the gate's writer and the supervisor's
 * seals. The records' members follow proxy/upstream.c and dns/server/query.c.
 */
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/seal.h"
#include "tests/bench/tool.h"

enum {
    RECORDS_PER_SEAL = 1000, /* there is a seal every 10 s, so this is 100 records a second */
    DENIED_ONE_IN = 10,
    INSPECTED_ONE_IN = 3,
    REQUESTS_EACH = 4,
};

struct connection {
    uint64_t id;
    char host[32], address[32];
    bool is_denied, is_inspected;
};

static void add_verdict(struct buffer *record, const struct connection *connection)
{
    json_add_string(record, "verdict", connection->is_denied ? "deny" : "allow");
    if (connection->is_denied)
        json_add_string(record, "reason", "not-allowed");
    else
        json_add_string(record, "rule", connection->host);
}

static void add_answers(struct buffer *record, const struct connection *connection)
{
    if (connection->is_denied)
        return;
    json_open_array(record, "answers");
    json_add_string(record, NULL, connection->address);
    json_add_string(record, NULL, "198.51.100.7");
    json_close_array(record);
}

static void write_connection(struct audit_log *log, const struct connection *connection)
{
    struct buffer *record = audit_begin(log, "dns");
    uint64_t id = connection->id;
    char path[96];

    json_add_string(record, "host", connection->host);
    json_add_string(record, "type", "A");
    add_verdict(record, connection);
    add_answers(record, connection);
    audit_end(log);

    json_add_number(audit_begin(log, "connect"), "conn", id);
    json_add_string(record, "via", "transparent");
    json_add_string(record, "protocol", "tls");
    json_add_string(record, "host", connection->host);
    json_add_number(record, "port", 443);
    add_verdict(record, connection);
    if (connection->is_inspected)
        json_add_bool(record, "inspected", true);
    add_answers(record, connection);
    audit_end(log);
    if (connection->is_denied)
        return;

    for (unsigned i = 0; connection->is_inspected && i < REQUESTS_EACH; i++) {
        snprintf(path, sizeof(path), "/package-%ju/-/package-1.%u.0.tgz", (uintmax_t)id, i);
        json_add_number(audit_begin(log, "request"), "conn", id);
        json_add_string(record, "method", "GET");
        json_add_string(record, "host", connection->host);
        json_add_number(record, "port", 443);
        json_add_string(record, "path", path);
        add_verdict(record, connection);
        audit_end(log);
    }

    json_add_number(audit_begin(log, "close"), "conn", id);
    json_add_string(record, "address", connection->address);
    json_add_number(record, "bytes_out", 600 + id * 37 % 4000);
    json_add_number(record, "bytes_in", 4000 + id * 7919 % 3000000);
    json_add_number(record, "duration_ms", 20 + id * 13 % 2000);
    audit_end(log);
}

static void seal_and_flush(struct audit_log *log, const char *key_folder)
{
    struct error error;
    struct seal seal;

    if (!seal_make(key_folder, &log->next.prev, &seal, &error))
        errx(1, "%s", error.message);
    if (!seal_append(log, &seal) || !audit_flush(log))
        errx(1, "cannot write the log: %s", audit_failure(log));
}

int main(int argc, char **argv)
{
    struct chain chain = chain_first();
    struct public_key key;
    struct audit_log log;
    struct buffer *record;
    struct error error;
    uint64_t records;

    if (argc != 3)
        errx(2, "usage: bench-log RECORDS KEY_FOLDER");
    records = parse_number(argv[1]);
    if (!seal_key_ensure(argv[2], &key, &error))
        errx(1, "%s", error.message);
    audit_init(&log, STDOUT_FILENO, "45b4cs", &chain);
    record = audit_begin(&log, "start");
    json_add_string(record, "placement", "run");
    json_add_string(record, "mode", "enforce");
    json_add_raw(record, "command", cursor_from_string("[\"npm\",\"install\"]"));
    json_add_string(record, "key_id", key.id);
    audit_end(&log);
    for (uint64_t id = 1; log.next.seq < records; id++) {
        struct connection connection = {.id = id, .is_denied = id % DENIED_ONE_IN == 0};
        unsigned host = (unsigned)(id % NAME_COUNT);

        connection.is_inspected = !connection.is_denied && host % INSPECTED_ONE_IN == 0;
        snprintf(connection.host, sizeof(connection.host), "host%02u.example", host);
        snprintf(connection.address, sizeof(connection.address), "203.0.113.%u", host + 1);
        write_connection(&log, &connection);
        if (log.next.seq - chain.seq >= RECORDS_PER_SEAL)
            seal_and_flush(&log, argv[2]);
    }
    json_add_number(audit_begin(&log, "end"), "exit_code", 0);
    audit_end(&log);
    seal_and_flush(&log, argv[2]);
    audit_free(&log);
    return 0;
}
