/*
 * The browser hand-off. An address comes from the relay, and is parsed, decided and recorded; then
 * its login's port is published and the opener starts. The reply waits a moment for the opener's
 * exit status, and the relay sends nothing more until it has that reply.
 */
#include "fwctl/supervisor/browser.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/syscalls.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/browser_address.h"
#include "fwctl/supervisor/browser_opener.h"
#include "fwctl/supervisor/browser_relay.h"
#include "fwctl/supervisor/supervisor.h"
#include "fwctl/xdg_open.h"
#include "policies/ceiling.h"
#include "policies/decide.h"
#include "policies/rule.h"

enum {
    /* Each budget holds so many at once, and regains one in each interval. */
    PAGES_BURST = 5,
    REFUSALS_BURST = 20,
    INTERVAL_MS = 12000,
    OPENERS_MAX = 32,
    OPENER_PATIENCE_MS = 2000, /* one that runs for longer is taken to be the browser itself */
    RECORDED_PATH_MAX = 256,
};

struct running_opener {
    struct browser *browser;
    pid_t pid; /* 0 in a free slot */
    struct event exit;
};

struct browser {
    struct supervisor *supervisor;
    int channel;
    pid_t relay;
    struct event request, patience;
    struct running_opener openers[OPENERS_MAX];
    struct running_opener *awaited; /* the one that the reply waits for, or NULL */
    uint64_t pages_budget, refusals_budget;
    uint64_t unrecorded[REASON_COUNT];
};

/* A budget is the time at which it will be whole again. */
static bool spend(uint64_t *budget, uint64_t burst)
{
    uint64_t now = clock_now(), whole_at = MAX(*budget, now) + INTERVAL_MS;

    if (whole_at > now + burst * INTERVAL_MS)
        return false;
    *budget = whole_at;
    return true;
}

static void reply(struct browser *browser, int status, const char *text)
{
    browser->awaited = NULL;
    event_del(&browser->patience);
    channel_send_text(browser->channel, (uint32_t)status, text);
}

static void describe(const struct browser *browser, const struct browser_address *address,
                     struct buffer *members)
{
    struct cursor whole = address->path;
    char path[RECORDED_PATH_MAX + 1];

    cursor_to_string(cursor_take_up_to(&whole, RECORDED_PATH_MAX), path, sizeof(path));
    json_add_string(members, "host", address->host.text);
    vault_add_masked(&browser->supervisor->vault, members, "path", path[0] ? path : "/");
}

static void record_counts(struct browser *browser)
{
    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);

        if (browser->unrecorded[reason] == 0)
            continue;
        json_add_string(&members, "verdict", "deny");
        json_add_string(&members, "reason", reason_name(reason));
        json_add_number(&members, "count", browser->unrecorded[reason]);
        supervisor_record(browser->supervisor, "browser", buffer_view(&members));
        browser->unrecorded[reason] = 0;
    }
}

/* `address` is NULL if it could not be read. */
static void refuse(struct browser *browser, const struct browser_address *address,
                   enum reason reason, const struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);

    if (spend(&browser->refusals_budget, REFUSALS_BURST)) {
        record_counts(browser);
        if (address)
            describe(browser, address, &members);
        json_add_string(&members, "verdict", "deny");
        json_add_string(&members, "reason", reason_name(reason));
        if (reason != REASON_NOT_ALLOWED)
            json_add_string(&members, "error", error->message);
        supervisor_commit(browser->supervisor, "browser", buffer_view(&members),
                          &(struct error){0});
    } else {
        browser->unrecorded[reason]++;
    }
    reply(browser, XDG_OPEN_REFUSED, error->message);
}

static bool entry_holds(const char *entry, const struct browser_address *address)
{
    AUTO_RULE struct rule rule = {0};
    struct error ignored;

    if (!rule_parse(cursor_from_string(entry), RULE_DENIES, &rule, &ignored) ||
        !rule_holds_name(&rule, &address->host))
        return false;
    for (size_t i = 0; i < rule.port_count; i++)
        if (rule.ports[i] == address->port)
            return true;
    return rule.port_count == 0 && address->port == BROWSER_USUAL_PORT;
}

/* A page's address carries data, so with no list of pages, a ceiling's list of hosts binds. */
static bool check_ceilings(const struct policy *policy, const struct browser_address *address,
                           struct error *error)
{
    const struct host host = {.name = address->host};
    struct host_text page = host_format(&host, address->port);

    CEILINGS_FOREACH(ceiling, &policy->ceilings) {
        enum reason reason = ceiling_decide(ceiling, &host, address->port).reason;

        if (ceiling_has(ceiling, "browser")
                ? reason == REASON_DENY_RULE || !ceiling_lists_page(ceiling, page.text)
                : reason != REASON_NONE)
            return ceiling_refuse(ceiling, error, "a page at %s", page.text);
    }
    return true;
}

/* A deny rule wins here too, which is how a preset's entry is taken back. */
static bool check_listed(const struct policy *policy, const struct browser_address *address,
                         struct error *error)
{
    const struct host host = {.name = address->host};
    struct decision decision = policy_decide(policy, &host, address->port);
    char port[sizeof(":65535")] = "";

    if (address->port != BROWSER_USUAL_PORT)
        snprintf(port, sizeof(port), ":%u", address->port);
    if (decision.reason == REASON_DENY_RULE)
        return error_set(error, "denied a page at %s%s; to allow it, take %s out of network.deny",
                         host.name.text, port, decision.rule->text);
    for (size_t i = 0; i < policy->browser.count; i++)
        if (entry_holds(policy->browser.items[i], address))
            return true;
    return error_set(error,
                     "denied a page at %s%s (not listed); to allow it, add \"browser: [%s%s]\" to "
                     "the policy, and start the sandbox again",
                     host.name.text, port, host.name.text, port);
}

static bool has_display(void)
{
    return (getenv("DISPLAY") ?: "")[0] || (getenv("WAYLAND_DISPLAY") ?: "")[0];
}

/* With no display, xdg-open may succeed by running a text browser that nobody sees. */
static void reply_opened(struct browser *browser)
{
    if (has_display() || (getenv("BROWSER") ?: "")[0])
        reply(browser, XDG_OPEN_DONE, "");
    else
        reply(browser, XDG_OPEN_DONE, "the host has no display, so the page may not have opened");
}

static void on_patience_spent(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    reply_opened(context);
}

/* It is not ended, since it may be the user's browser. */
static int forget_opener(struct running_opener *opener)
{
    int status = 0;

    event_del(&opener->exit);
    close(event_get_fd(&opener->exit));
    waitpid(opener->pid, &status, WNOHANG);
    opener->pid = 0;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void on_opener_exit(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct running_opener *opener = context;
    struct browser *browser = opener->browser;
    int status = forget_opener(opener);
    struct error error;

    error_set(&error, "the host's opener failed with status %d%s", status,
              has_display() ? "" : ", and the host has no display");
    if (browser->awaited == opener && status == 0)
        reply_opened(browser);
    else if (browser->awaited == opener)
        reply(browser, XDG_OPEN_NO_OPENER, error.message);
    else if (status != 0)
        say("%s", error.message);
}

static bool start_opener(struct browser *browser, struct running_opener *slot,
                         const struct opener *opener, struct error *error)
{
    struct timeval patience = clock_interval(OPENER_PATIENCE_MS);
    pid_t pid = opener_start(opener);
    int pidfd = pid < 0 ? -1 : sys_pidfd_open(pid);

    if (pidfd < 0)
        return error_errno(error, "cannot run the host's opener");
    *slot = (struct running_opener){.browser = browser, .pid = pid};
    event_assign(&slot->exit, browser->supervisor->base, pidfd, EV_READ, on_opener_exit, slot);
    browser->awaited = slot;
    return (event_add(&slot->exit, NULL) == 0 && event_add(&browser->patience, &patience) == 0) ||
           error_errno(error, "cannot watch the host's opener");
}

/*
 * If the port cannot be had the page stays shut, or the login's code would go to whatever has that
 * port. With no opener the port is still published, for a user who opens the address by hand.
 */
static void open_page(struct browser *browser, struct running_opener *slot, const char *text,
                      const struct browser_address *address)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(publish_close_offer) struct login_offer offer = {0};
    CLEANUP(opener_free) struct opener opener = {0};
    struct supervisor *supervisor = browser->supervisor;
    uint16_t port = address->redirect_port;
    struct error error;
    bool has_port = !port || publish_prepare_login(supervisor, port, &offer, &error);
    bool can_open = has_port && opener_find(&opener, &supervisor->placement, text, &error);

    describe(browser, address, &members);
    if (port && has_port)
        json_add_number(&members, "port", port);
    json_add_string(&members, "verdict", "allow");
    if (!can_open)
        json_add_string(&members, "error", error.message);
    if (!supervisor_commit(supervisor, "browser", buffer_view(&members), &error) || !has_port ||
        (port && !publish_login(supervisor, &offer, &error)))
        reply(browser, XDG_OPEN_REFUSED, error.message);
    else if (!can_open || !start_opener(browser, slot, &opener, &error))
        reply(browser, XDG_OPEN_NO_OPENER, error.message);
}

static struct running_opener *admit(struct browser *browser, struct error *error)
{
    for (size_t i = 0; i < OPENERS_MAX; i++) {
        if (browser->openers[i].pid)
            continue;
        if (spend(&browser->pages_budget, PAGES_BURST))
            return &browser->openers[i];
        error_set(error, "too many pages: the limit is %d at once, and then one in %d s",
                  PAGES_BURST, INTERVAL_MS / 1000);
        return NULL;
    }
    error_set(error, "too many pages: %d openers still run on the host; close one", OPENERS_MAX);
    return NULL;
}

static void on_request(evutil_socket_t channel, UNUSED short events, void *context)
{
    struct browser *browser = context;
    struct browser_address address;
    struct running_opener *slot;
    struct message message;
    struct error error;

    if (!channel_receive(channel, &message)) {
        say("the browser's relay stopped, so this sandbox can open no more pages");
        event_del(&browser->request);
        return;
    }
    message_close(&message);
    if (!browser_address_parse(cursor_make(message.data, message.length), &address, &error))
        refuse(browser, NULL, REASON_MALFORMED, &error);
    else if (!check_ceilings(browser->supervisor->policy, &address, &error))
        refuse(browser, &address, REASON_CEILING, &error);
    else if (!check_listed(browser->supervisor->policy, &address, &error))
        refuse(browser, &address, REASON_NOT_ALLOWED, &error);
    else if (!(slot = admit(browser, &error)))
        refuse(browser, &address, REASON_LIMIT, &error);
    else
        open_page(browser, slot, (const char *)message.data, &address);
}

void *browser_start(struct supervisor *supervisor, int listener, struct error *error)
{
    AUTO_FREE struct browser *browser = calloc(1, sizeof(*browser));

    if (!browser) {
        error_no_memory(error);
        return NULL;
    }
    browser->supervisor = supervisor;
    browser->relay = browser_relay_start(listener, &browser->channel, error);
    if (browser->relay < 0)
        return NULL;
    evtimer_assign(&browser->patience, supervisor->base, on_patience_spent, browser);
    event_assign(&browser->request, supervisor->base, browser->channel, EV_READ | EV_PERSIST,
                 on_request, browser);
    if (event_add(&browser->request, NULL) == 0)
        return STEAL(browser);
    error_errno(error, "cannot watch the browser's relay");
    browser_stop(STEAL(browser));
    return NULL;
}

void browser_stop(void *state)
{
    AUTO_FREE struct browser *browser = state;

    record_counts(browser);
    event_del(&browser->request);
    event_del(&browser->patience);
    browser_relay_stop(browser->relay);
    close(browser->channel);
    for (size_t i = 0; i < OPENERS_MAX; i++)
        if (browser->openers[i].pid)
            forget_opener(&browser->openers[i]);
}
