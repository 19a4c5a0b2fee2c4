/* `fwctl report`: verifies and aggregates a log in one pass; denials are worded as the gate's. */
#include "audit/read/report.h"

#include <unistd.h>

#include "base/fd.h"
#include "enforce/explain.h"
#include "fwctl/commands/commands.h"
#include "fwctl/logs/pending.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"
#include "policies/address_class.h"

static enum reason find_reason(const char *name)
{
    for (enum reason reason = REASON_NOT_ALLOWED; reason < REASON_COUNT; reason++)
        if (strcmp(name, reason_name(reason)) == 0)
            return reason;
    return REASON_NONE;
}

/* What the gate knew of the denial, as far as a remedy depends on it. False if it has none. */
static bool recall(const struct aggregate_row *row, struct host *host, struct verdict *verdict)
{
    enum reason reason = find_reason(row->key.reason);
    struct address address;

    if (row->key.is_drop || reason == REASON_UNAUTHENTICATED ||
        !host_parse(cursor_from_string(row->key.host), host))
        return false;
    *verdict = (struct verdict){.decision.reason = reason, .host = host, .port = row->key.port};
    verdict->private_would_pass = address_parse(cursor_from_string(row->address), &address) &&
                                  (address_classify(&address) == ADDRESS_PRIVATE ||
                                   address_classify(&address) == ADDRESS_PUBLIC);
    if (host->is_address)
        return true;
    return reason != REASON_NO_NAME && !(reason == REASON_PROTOCOL && row->detail[0]) &&
           !hostname_is_under(&host->name, "in-addr.arpa") &&
           !hostname_is_under(&host->name, "ip6.arpa");
}

/* Only a host that parses gets a remedy, so no command holds a byte that a shell would act on. */
static void append_remedy(const struct aggregate_row *row, struct buffer *remedy)
{
    static const char marker[] = "; to allow it: ";
    AUTO_BUFFER struct buffer line = buffer_make(remedy->limit);
    struct verdict verdict;
    struct host host;
    const char *found;

    if (!recall(row, &host, &verdict))
        return;
    verdict.why = "";
    verdict_explain(&verdict, "fwctl allow", &line);
    found = strstr(buffer_string(&line), marker);
    if (found)
        buffer_append_string(remedy, found + strlen(marker));
    remedy->failed |= line.failed;
}

static void explain(const struct aggregate_row *row, struct buffer *why, struct buffer *remedy)
{
    buffer_append_string(why, row->key.reason);
    if (row->address[0])
        buffer_printf(why, " (%s)", row->address);
    if (row->detail[0])
        buffer_printf(why, ": %s", row->detail);
    append_remedy(row, remedy);
}

static bool visit(void *aggregate, const struct record *record, struct error *error)
{
    return aggregate_add(aggregate, record) || error_no_memory(error);
}

static bool print(const struct verifier *verifier, const struct aggregate *aggregate,
                  bool as_markdown, struct error *error)
{
    AUTO_BUFFER struct buffer page = buffer_make(128 << 20);
    CLEANUP(pending_free) struct pending pending = {0};
    struct report report;

    if (verifier->statement_count > 0)
        pending_read(verifier->statements[verifier->statement_count - 1]->id, &pending);
    report = (struct report){verifier, aggregate, explain, pending.waiting, pending.command};
    report_write(&report, as_markdown ? &report_markdown : &report_html, &page);
    if (page.failed)
        return error_no_memory(error);
    return fd_write_all(STDOUT_FILENO, buffer_view(&page)) ||
           error_errno(error, "cannot write the report");
}

int command_report(const struct options *options)
{
    CLEANUP(sandbox_log_free) struct sandbox_log log = {0};
    CLEANUP(log_check_free) struct log_check check = {0};
    CLEANUP(aggregate_free) struct aggregate aggregate = {0};
    struct error error;
    bool is_read = sandbox_log_find(options->operands[0], &log, &error) &&
                   sandbox_log_verify(&log, options->key, &check, visit, &aggregate, &error);

    aggregate_sort(&aggregate);
    if (!is_read || !print(&check.verifier, &aggregate, options->markdown, &error))
        return command_fail(EXIT_FAILURE, &error);
    if (check.verifier.outcome != VERIFY_WHOLE)
        say("the log is not verified: %s", check.verifier.problem.message);
    return EXIT_SUCCESS;
}
