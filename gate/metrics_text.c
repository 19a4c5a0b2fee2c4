/* No label comes from a client, so the number of series is bounded. */
#include <inttypes.h>

#include "gate/state.h"

static void declare(struct buffer *text, const char *name, const char *type, const char *help)
{
    buffer_printf(text, "# HELP fwctl_%s %s\n# TYPE fwctl_%s %s\n", name, help, name, type);
}

static void add_decision(struct buffer *text, const char *event, const char *verdict,
                         enum reason reason, uint64_t count)
{
    buffer_printf(text, "fwctl_decisions_total{event=\"%s\",verdict=\"%s\"", event, verdict);
    if (reason)
        buffer_printf(text, ",reason=\"%s\"", reason_name(reason));
    buffer_printf(text, "} %" PRIu64 "\n", count);
}

/* Denials are listed from the start, at zero, so that the first one shows as a rise. */
static void add_decisions(struct buffer *text, const struct counters *counters)
{
    static const char *const events[COUNTED_KINDS] = {
        [COUNTED_DNS] = "dns", [COUNTED_CONNECT] = "connect", [COUNTED_REQUEST] = "request"};

    declare(text, "decisions_total", "counter", "Queries, connections and requests, by verdict.");
    for (size_t event = 0; event < COUNTED_KINDS; event++) {
        for (enum reason reason = REASON_NONE; reason < REASON_COUNT; reason++) {
            add_decision(text, events[event], reason ? "deny" : "allow", reason,
                         counters->verdicts[event][reason]);
            if (counters->observed[event][reason])
                add_decision(text, events[event], "observe", reason,
                             counters->observed[event][reason]);
        }
    }
}

static void add_histogram(struct buffer *text, const char *name, const struct histogram *histogram,
                          const char *help)
{
    uint64_t count = 0;

    declare(text, name, "histogram", help);
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += histogram->counts[i];
        buffer_printf(text, "fwctl_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                      (double)histogram_bounds[i] / 1000, count);
    }
    count += histogram->counts[HISTOGRAM_BOUNDS];
    buffer_printf(text, "fwctl_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(text, "fwctl_%s_sum %.3f\n", name, (double)histogram->sum / 1000);
    buffer_printf(text, "fwctl_%s_count %" PRIu64 "\n", name, count);
}

static void add_numbers(struct buffer *text, const struct gate *gate)
{
    const struct shared_state *shared = gate->enforcer.shared;
    const struct {
        const char *name, *type;
        uint64_t value;
        const char *help;
    } numbers[] = {
        {"queries_total", "counter", shared->totals.queries, "DNS queries allowed."},
        {"connections_total", "counter", shared->totals.connections, "Connections allowed."},
        {"denials_total", "counter", shared->totals.denials, "Denials of every kind."},
        {"connection_errors_total", "counter", shared->counters.errors,
         "Connections that closed with an error."},
        {"sent_bytes_total", "counter", shared->totals.bytes_out,
         "Bytes sent to origins, on connections that have closed."},
        {"received_bytes_total", "counter", shared->totals.bytes_in,
         "Bytes received from origins, on connections that have closed."},
        {"open_connections", "gauge", gate->proxy.session_count, "Connections that are open."},
        {"max_connections", "gauge", gate->proxy.descriptor_room,
         "Connections that the limit on open files leaves room for."},
        {"log_writable", "gauge", audit_is_open(&gate->enforcer.log),
         "0 while the log is full or cannot be written, and so new traffic is refused."},
        {"reload_failures_total", "counter", shared->reloads.failures,
         "Reloads that were refused."},
        {"last_reload_successful", "gauge", !shared->reloads.has_last_failed,
         "0 while the latest reload was refused, and so an older policy is in force."},
        {"ready", "gauge", !gate_obstacle(gate), "1 while /readyz answers 200."},
    };

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        declare(text, numbers[i].name, numbers[i].type, numbers[i].help);
        buffer_printf(text, "fwctl_%s %" PRIu64 "\n", numbers[i].name, numbers[i].value);
    }
}

void metrics_format(const struct gate *gate, struct buffer *text)
{
    const struct counters *counters = &gate->enforcer.shared->counters;

    declare(text, "build_info", "gauge", "The version of fwctl.");
    buffer_printf(text, "fwctl_build_info{version=\"%s\"} 1\n", FWCTL_VERSION);
    declare(text, "policy_info", "gauge", "The hash of the policy in force, as the log has it.");
    buffer_printf(text, "fwctl_policy_info{hash=\"%s\"} 1\n", gate->policy_hash.text);
    add_numbers(text, gate);
    add_decisions(text, counters);
    add_histogram(text, "dial_duration_seconds", &counters->dials, "Time to reach an origin.");
    add_histogram(text, "connection_duration_seconds", &counters->durations,
                  "How long connections lasted.");
}
