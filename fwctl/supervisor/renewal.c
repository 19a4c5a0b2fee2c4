#include "fwctl/supervisor/renewal.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/secret_runner.h"
#include "fwctl/supervisor/supervisor.h"

enum {
    /* The least time between two runs. It doubles for each in a row that was in vain. */
    PAUSE_MS = 1000,
    FAILURE_DOUBLINGS_MAX = 8,
    REJECTION_DOUBLINGS_MAX = 5,
    GRACE_DIVISOR = 5, /* a value that cannot be renewed outlives `refresh` by this part of it */
    FAULT_MAX = 300,
};

struct renewal {
    LIST_ENTRY(renewal) link;
    struct supervisor *supervisor;
    char *env;
    struct digest command; /* see vault_identify_command */
    struct event *timer, *answer;
    struct secret_runner runner;
    uint64_t ended_at;    /* of the latest run */
    uint64_t usable_to;   /* until when the value stays if a run fails */
    unsigned failures;    /* in a row */
    unsigned repeats;     /* of a value that had been rejected, in a row */
    bool is_rejected;     /* since the latest run */
    bool is_news;         /* the latest run changed something, or answers a 401 */
    bool is_refused;      /* the user has been told that requests are */
    unsigned reload_runs; /* that must end before the latest reload has had its own */
};

static const struct secret *find_secret(const struct renewal *renewal)
{
    return vault_find_command(renewal->supervisor->policy, &renewal->command);
}

static void schedule(struct renewal *renewal, uint64_t pause)
{
    uint64_t waited = clock_now() - renewal->ended_at;
    struct timeval delay = clock_interval(pause - MIN(waited, pause));

    evtimer_add(renewal->timer, &delay);
}

static void end_run(struct renewal *renewal)
{
    if (renewal->answer)
        event_free(STEAL(renewal->answer));
    secret_runner_stop(&renewal->runner);
}

static void renewal_free(struct renewal *renewal)
{
    LIST_REMOVE(renewal, link);
    end_run(renewal);
    if (renewal->timer)
        event_free(renewal->timer);
    free(renewal->env);
    free(renewal);
}

static void note_failure(struct renewal *renewal, struct error *fault)
{
    bool keeps_value = !renewal->is_rejected && clock_now() < renewal->usable_to;

    if (keeps_value ? renewal->failures == 0 : !renewal->is_refused)
        say("warning: the secret %s: %s; %s", renewal->env, fault->message,
            keeps_value ? "the old value is used for now"
                        : "requests that need it are refused until the command works");
    renewal->failures++;
    if (keeps_value)
        return;
    renewal->usable_to = 0;
    renewal->is_refused = true;
    fault->message[FAULT_MAX] = '\0';
    for (char *letter = fault->message; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    vault_set_fault(&renewal->supervisor->vault, renewal->env, fault->message);
}

/* `value` is a file, or -1 for a `fault`. */
static void conclude(struct renewal *renewal, int value, struct error *fault)
{
    uint64_t refresh = find_secret(renewal)->refresh_ms, pause = refresh;
    bool was_refused = renewal->is_refused, is_new;

    end_run(renewal);
    renewal->ended_at = clock_now();
    if (value >= 0 &&
        vault_set_value(&renewal->supervisor->vault, renewal->env, value, &is_new, fault)) {
        if (renewal->failures > 0)
            say("the secret %s: its command works again", renewal->env);
        renewal->is_news = is_new || renewal->is_refused;
        renewal->failures = 0;
        renewal->is_refused = false;
        renewal->repeats = is_new ? 0 : renewal->repeats + renewal->is_rejected;
        renewal->usable_to = renewal->ended_at + refresh + refresh / GRACE_DIVISOR;
    } else {
        pause = MIN((uint64_t)PAUSE_MS << MIN(renewal->failures, FAILURE_DOUBLINGS_MAX),
                    refresh ?: UINT64_MAX);
        note_failure(renewal, fault);
        renewal->is_news = renewal->is_refused != was_refused || renewal->reload_runs > 0;
    }
    renewal->is_news |= renewal->is_rejected;
    renewal->is_rejected = false;
    if (renewal->reload_runs > 0 && --renewal->reload_runs > 0)
        schedule(renewal, 0);
    else if (pause)
        schedule(renewal, pause);
}

/* False if the user interrupted the command. */
static bool hear(struct renewal *renewal)
{
    CLEANUP(message_close) struct message message = {0};
    bool is_heard = channel_receive(renewal->runner.channel, &message);
    struct error fault;

    error_set(&fault, "%s", is_heard ? (const char *)message.data : "its command was cut off");
    conclude(renewal, is_heard && message.fd_count == 1 ? message.fds[0] : -1, &fault);
    return !is_heard || message.type != RUNNER_INTERRUPTED;
}

/*
 * With no record: the policy is the same, and a value may change every second. The gate takes a
 * keyring with no news for the answer to a 401, so it gets none unasked.
 */
static void tell_gate(const struct renewal *renewal)
{
    struct supervisor *supervisor = renewal->supervisor;
    struct error ignored;

    if (renewal->is_news && supervisor->gate.is_configured &&
        !supervisor_configure_gate(supervisor, OCCASION_NO_CHANGE, &(struct buffer){0}, &ignored))
        supervisor_replace_gate(supervisor);
    if (!renewals_are_reloading(&supervisor->renewals))
        control_finish_reloads(&supervisor->control);
}

static void on_answer(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct renewal *renewal = context;

    hear(renewal);
    tell_gate(renewal);
}

static bool begin_run(struct renewal *renewal, bool may_prompt, struct error *error)
{
    struct supervisor *supervisor = renewal->supervisor;

    return secret_runner_start(&renewal->runner, &find_secret(renewal)->command,
                               &supervisor->placement, &supervisor->vault, may_prompt, error);
}

static void on_due(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct renewal *renewal = context;
    struct error fault;

    if (begin_run(renewal, false, &fault)) {
        renewal->answer = event_new(renewal->supervisor->base, renewal->runner.channel, EV_READ,
                                    on_answer, renewal);
        if (renewal->answer && event_add(renewal->answer, NULL) == 0)
            return;
        error_no_memory(&fault);
    }
    conclude(renewal, -1, &fault);
    tell_gate(renewal);
}

static struct renewal *find(const struct renewals *renewals, const char *env)
{
    struct renewal *renewal;

    LIST_FOREACH(renewal, renewals, link)
        if (strcmp(renewal->env, env) == 0)
            break;
    return renewal;
}

static struct renewal *add(struct supervisor *supervisor, const struct secret *secret)
{
    struct renewal *renewal = calloc(1, sizeof(*renewal));

    if (!renewal)
        return NULL;
    LIST_INSERT_HEAD(&supervisor->renewals, renewal, link);
    renewal->supervisor = supervisor;
    renewal->command = vault_identify_command(secret);
    renewal->env = strdup(secret->env);
    renewal->timer = evtimer_new(supervisor->base, on_due, renewal);
    if (renewal->env && renewal->timer && renewal->command.text[0])
        return renewal;
    renewal_free(renewal);
    return NULL;
}

/* `up` and `serve` have blocked the signals that end them, so those are watched for. */
static bool run_first(struct renewal *renewal, struct error *error)
{
    AUTO_CLOSE int signals = -1;
    struct pollfd fds[2];
    sigset_t ending;

    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    signals = signalfd(-1, &ending, SFD_CLOEXEC);
    if (!begin_run(renewal, true, error))
        return false;
    fds[0] = (struct pollfd){.fd = renewal->runner.channel, .events = POLLIN};
    fds[1] = (struct pollfd){.fd = signals, .events = POLLIN};
    TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1));
    return (fds[0].revents && hear(renewal)) || error_set(error, "its command was interrupted");
}

bool renewals_start(struct supervisor *supervisor, struct error *error)
{
    const struct secrets *secrets = &supervisor->policy->secrets;

    for (size_t i = 0; i < secrets->count; i++) {
        struct renewal *renewal;

        if (secrets->items[i].command.count == 0)
            continue;
        if (!(renewal = add(supervisor, &secrets->items[i])))
            return error_no_memory(error);
        if (!run_first(renewal, error))
            return error_wrap(error, "the secret %s", renewal->env);
        tell_gate(renewal);
    }
    return true;
}

void renewals_follow(struct supervisor *supervisor, bool all)
{
    const struct secrets *secrets = &supervisor->policy->secrets;
    struct renewal *renewal, *next;

    for (renewal = LIST_FIRST(&supervisor->renewals); renewal; renewal = next) {
        next = LIST_NEXT(renewal, link);
        if (!find_secret(renewal))
            renewal_free(renewal);
    }
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret *secret = &secrets->items[i];

        renewal = find(&supervisor->renewals, secret->env);
        if (secret->command.count == 0 || (renewal && !all))
            continue;
        if (!renewal && !(renewal = add(supervisor, secret))) {
            say("the secret %s: there is no memory to run its command", secret->env);
            continue;
        }
        /* The user may have logged out, or in, after a run that is under way had looked. */
        renewal->usable_to = 0;
        renewal->reload_runs = renewal->runner.pid ? 2 : 1;
        if (!renewal->runner.pid)
            schedule(renewal, 0);
    }
}

bool renewals_are_reloading(const struct renewals *renewals)
{
    const struct renewal *renewal;

    LIST_FOREACH(renewal, renewals, link)
        if (renewal->reload_runs > 0)
            return true;
    return false;
}

void renewals_advise(const struct renewals *renewals, struct buffer *outcome)
{
    const struct renewal *renewal;

    LIST_FOREACH(renewal, renewals, link)
        if (renewal->reload_runs > 0 || renewal->failures > 0)
            buffer_printf(outcome, "; the command of %s %s", renewal->env,
                          renewal->reload_runs > 0 ? "is still running" : "failed");
}

/* The workload can cause a 401 at will, so that never brings a run nearer than its pause. */
void renewals_note_rejection(struct renewals *renewals, const char *env)
{
    struct renewal *renewal = find(renewals, env);

    if (!renewal)
        return;
    renewal->is_rejected = true;
    if (!renewal->runner.pid && renewal->failures == 0 && renewal->reload_runs == 0)
        schedule(renewal, MIN((uint64_t)PAUSE_MS << MIN(renewal->repeats, REJECTION_DOUBLINGS_MAX),
                              find_secret(renewal)->refresh_ms ?: UINT64_MAX));
}

void renewals_stop(struct renewals *renewals)
{
    for (struct renewal *renewal = LIST_FIRST(renewals), *next; renewal; renewal = next) {
        next = LIST_NEXT(renewal, link);
        renewal_free(renewal);
    }
}
