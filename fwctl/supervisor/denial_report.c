#include "fwctl/supervisor/denial_report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/supervisor.h"
#include "launcher/launcher.h"

enum {
    SUMMARY_LINES_MAX = 20,
    NOTIFIED_TEXT_MAX = 240,
    NOTIFICATION_INTERVAL_MS = 3000,
    SOCKETS_TEXT_MAX = 1 << 20,
};

static void print_from(const struct denials *list, size_t *printed, size_t limit)
{
    while (*printed < MIN(denials_count(list), limit)) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        denials_get(list, (*printed)++, &line);
        say("%s", buffer_string(&line));
        if (*printed == DENIALS_MAX)
            say("further ones are only in the log");
    }
}

/* proc_net(5): an address is words of hex in the host's order, and a listener's state is 0A. */
static bool lists_listener(struct cursor table, const struct address *address, uint16_t port)
{
    AUTO_BUFFER struct buffer entry = buffer_make(128);
    struct cursor bytes = address_bytes(address);
    int digits = 2 * (int)bytes.length;
    uint32_t word;

    buffer_append_string(&entry, ": ");
    while (cursor_take_u32(&bytes, &word))
        buffer_printf(&entry, "%08X", htonl(word));
    buffer_printf(&entry, ":%04X %0*d:0000 0A", port, digits, 0);
    return table.length > 0 &&
           memmem(table.data, table.length, buffer_string(&entry), strlen(buffer_string(&entry)));
}

/* It sends no packet. Listeners come first in those files, so one that is too long does no harm. */
static void find_host_ports(struct supervisor *supervisor)
{
    static const struct address addresses[] = {
        ADDRESS_LOOPBACK_V4, ADDRESS_V4(0, 0, 0, 0), ADDRESS_LOOPBACK_V6, {{0}}};
    AUTO_BUFFER struct buffer v4 = buffer_make(SOCKETS_TEXT_MAX);
    AUTO_BUFFER struct buffer v6 = buffer_make(SOCKETS_TEXT_MAX);
    const struct closed_ports *closed = &supervisor->shared->closed_ports;
    struct denial_report *report = &supervisor->report;
    size_t count = __atomic_load_n(&closed->count, __ATOMIC_ACQUIRE);
    struct error ignored;

    count = MIN(count, CLOSED_PORTS_MAX);
    if (report->closed_ports_seen >= count)
        return;
    file_read(AT_FDCWD, "/proc/self/net/tcp", &v4, &ignored);
    file_read(AT_FDCWD, "/proc/self/net/tcp6", &v6, &ignored);
    while (report->closed_ports_seen < count) {
        uint16_t port = closed->items[report->closed_ports_seen++];
        bool is_served = false;

        for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
            is_served |= lists_listener(buffer_view(address_is_v4(&addresses[i]) ? &v4 : &v6),
                                        &addresses[i], port);
        if (is_served && !publish_uses_host_port(&supervisor->publication, port))
            report->host_ports.items[report->host_ports.count++] = port;
    }
}

static void word_hint(struct supervisor *supervisor, size_t index, struct buffer *line)
{
    struct host localhost = {0};
    struct verdict verdict = {
        .decision.reason = REASON_NOT_ALLOWED,
        .host = &localhost,
        .port = supervisor->report.host_ports.items[index],
        .why =
            "nothing listens there in the sandbox, and the host's server is not in the allowlist",
    };

    hostname_parse(cursor_from_string("localhost"), &localhost.name);
    verdict_explain(&verdict, buffer_string(&supervisor->allow_command), line);
}

static void print_hints(struct supervisor *supervisor, size_t limit)
{
    struct denial_report *report = &supervisor->report;

    while (report->host_ports_printed < MIN(report->host_ports.count, limit)) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        word_hint(supervisor, report->host_ports_printed++, &line);
        say("%s", buffer_string(&line));
    }
}

/* A workload that writes to the user's terminal itself leaves only the gaps between its writes. */
static void notify_directly(struct cursor sequence)
{
    pid_t foreground = tcgetpgrp(STDERR_FILENO);

    if ((foreground <= 0 || foreground == getpgrp()) &&
        poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0)
        fd_write_all(STDERR_FILENO, sequence);
}

/* OSC 9 for the terminals that show it on the desktop, and the bell for the rest, and for tmux. */
static void notify(struct supervisor *supervisor, struct notified *kind, struct cursor text)
{
    AUTO_BUFFER struct buffer sequence = buffer_make(DENIAL_TEXT_MAX);
    struct launcher *launcher = supervisor->placement.launcher;
    const char *terminal = getenv("TERM");

    if (!terminal || strcmp(terminal, "dumb") != 0) {
        buffer_append_string(&sequence, "\033]9;fwctl: ");
        buffer_append_printable(&sequence, cursor_take_up_to(&text, NOTIFIED_TEXT_MAX));
        buffer_append_string(&sequence, "\033\\");
    }
    buffer_append_u8(&sequence, '\a');
    kind->next_at = clock_now() + NOTIFICATION_INTERVAL_MS;
    if (!sequence.failed && !(launcher && launcher_notify(launcher, buffer_view(&sequence))) &&
        supervisor->report.is_deferred)
        notify_directly(buffer_view(&sequence));
}

/* If so, one notification stands for all `count` items. */
static bool is_due(struct notified *kind, size_t count)
{
    if (count <= kind->count || clock_now() < kind->next_at)
        return false;
    kind->count = count;
    return true;
}

/* A question comes last, since it replaces one that still waits for its place. */
static void notify_of_news(struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);
    const struct shared_state *shared = supervisor->shared;
    struct denial_report *report = &supervisor->report;
    size_t first = report->denials.count;

    if (is_due(&report->hints, report->host_ports.count)) {
        word_hint(supervisor, report->hints.count - 1, &line);
        notify(supervisor, &report->hints, buffer_view(&line));
    }
    if (is_due(&report->denials, denials_count(&shared->denials))) {
        for (size_t i = report->denials.count; i > first; i--) {
            buffer_truncate(&line, 0);
            denials_get(&shared->denials, i - 1, &line);
            if (strncmp(buffer_string(&line), "denied ", strlen("denied ")) == 0) {
                notify(supervisor, &report->denials, buffer_view(&line));
                break;
            }
        }
    }
    if (is_due(&report->questions, __atomic_load_n(&shared->questions, __ATOMIC_ACQUIRE)))
        notify(supervisor, &report->questions,
               cursor_make(shared->last_question, strnlen(shared->last_question, DENIAL_TEXT_MAX)));
}

static void print_news(struct supervisor *supervisor)
{
    struct denial_report *report = &supervisor->report;

    find_host_ports(supervisor);
    if (report->is_deferred)
        return;
    print_from(&supervisor->shared->denials, &report->denials_printed, DENIALS_MAX);
    print_from(&supervisor->shared->failures, &report->failures_printed, DENIALS_MAX);
    print_hints(supervisor, CLOSED_PORTS_MAX);
}

void denial_report_news(struct supervisor *supervisor)
{
    if (supervisor->config.quiet)
        return;
    print_news(supervisor);
    notify_of_news(supervisor);
}

void denial_report_list(const struct denials *denials, uint64_t total, const char *log_path)
{
    size_t count = denials_count(denials);

    if (count == 0)
        return;
    say("%" PRIu64 " %s%s%s", total, total == 1 ? "denial" : "denials",
        log_path ? "; the log is " : "", log_path ?: "");
    for (size_t i = 0; i < MIN(count, SUMMARY_LINES_MAX); i++) {
        AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);

        denials_get(denials, i, &line);
        say("%4" PRIu64 "x %s", denials->times[i], buffer_string(&line));
    }
    if (count > SUMMARY_LINES_MAX)
        say("and %s%zu others, which are in the log", denials->unlisted ? "over " : "",
            count - SUMMARY_LINES_MAX);
}

void denial_report_summary(struct supervisor *supervisor)
{
    const struct shared_state *shared = supervisor->shared;

    if (supervisor->config.quiet)
        return;
    print_news(supervisor);
    print_from(&shared->failures, &supervisor->report.failures_printed, SUMMARY_LINES_MAX);
    print_hints(supervisor, SUMMARY_LINES_MAX);
    denial_report_list(&shared->denials, shared->totals.denials, supervisor->log.path);
}
