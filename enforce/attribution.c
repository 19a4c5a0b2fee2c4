#include "enforce/attribution.h"

#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/socket_owner.h"
#include "enforce/enforcer.h"

enum {
    PATIENCE_MS = 1000,
    EXEC_PATIENCE_MS = 4000, /* more depends on the answer, and a resolver waits for 5 s */
    HELD_MAX = 512,
    INQUIRIES_SENT_MAX = 64, /* so that the channel has room for them, and for the replies */
    DNS_PORT = 53,
    ESCAPED_PROGRAM_MAX = 6 * OWNER_TEXT_MAX,
};

struct held_denial {
    TAILQ_ENTRY(held_denial) link;
    uint64_t destination;
    struct owner_reply owner;
    struct denial_event event; /* unless its reason is empty */
    uint64_t deadline;         /* 0 unless it awaits a reply */
    struct held_record {
        const char *event;
        struct buffer members;
    } records[2];
    size_t record_count;
    enum reason reason;
    uint64_t *budget; /* as in the enforcer */
    struct waiters waiters;
};

struct inquiry {
    TAILQ_ENTRY(inquiry) link;
    uint64_t deadline; /* 0 once it is settled, and in no list */
    int socket;        /* -1 once init has been asked */
    struct waiters waiters;
    struct owner_reply owner;
};

static void add_owner(struct buffer *record, const struct owner_reply *owner)
{
    if (!owner->pid)
        return;
    json_add_string(record, "program", owner->program);
    json_add_number(record, "pid", owner->pid);
    if (owner->exec)
        json_add_number(record, "exec", owner->exec);
}

/* They are woken at the end of this turn of the loop. */
static void let_go(struct enforcer *enforcer, struct waiters *waiters)
{
    struct waiter *waiter;

    while ((waiter = TAILQ_FIRST(waiters))) {
        waiter_cancel(waiter);
        audit_wait(&enforcer->log, waiter);
    }
}

static uint64_t hash_destination(const struct verdict *verdict)
{
    struct host_text text = {""};

    if (verdict->host)
        text = host_format(verdict->host, verdict->port);
    return hash_bytes(cursor_from_string(text.text), verdict->action == ACTION_ASK);
}

/* The log may have filled meanwhile. */
static void write_records(struct enforcer *enforcer, const struct held_denial *denial)
{
    for (size_t i = 0; i < denial->record_count; i++) {
        const struct held_record *held = &denial->records[i];
        uint64_t room = audit_room(&enforcer->log, AUDIT_DENIALS);
        struct buffer *record;
        size_t size;

        if (denial->budget && room <= buffer_length(&held->members)) {
            rate_limit_add(&enforcer->shared->rate_limit,
                           &(struct rate_limit_key){.event = held->event,
                                                    .reason = reason_name(denial->reason)},
                           1);
            return;
        }
        record = audit_begin(&enforcer->log, held->event);
        json_add_members(record, buffer_view(&held->members));
        record->failed |= held->members.failed;
        if (room > buffer_length(&held->members) + ESCAPED_PROGRAM_MAX)
            add_owner(record, &denial->owner);
        size = audit_end(&enforcer->log);
        if (denial->budget)
            *denial->budget += size;
    }
}

static void feed(struct enforcer *enforcer, struct held_denial *denial)
{
    struct denial_event *event = &denial->event;

    event->exec = denial->owner.exec;
    event->pid = denial->owner.pid;
    snprintf(event->program, sizeof(event->program), "%.511s", denial->owner.program);
    denial_feed_add(&enforcer->shared->feed, event);
}

static void release(struct enforcer *enforcer, uint64_t now)
{
    struct attribution *attribution = &enforcer->attribution;
    struct held_denial *denial;

    while ((denial = TAILQ_FIRST(&attribution->held)) && denial->deadline <= now) {
        write_records(enforcer, denial);
        if (denial->event.reason[0])
            feed(enforcer, denial);
        let_go(enforcer, &denial->waiters);
        TAILQ_REMOVE(&attribution->held, denial, link);
        attribution->held_count--;
        for (size_t i = 0; i < denial->record_count; i++)
            buffer_free(&denial->records[i].members);
        free(denial);
    }
}

static struct held_denial *last_held(const struct attribution *attribution)
{
    return attribution->held_count ? TAILQ_LAST(&attribution->held, held_denials) : NULL;
}

/* With no room, it lets go of everything, and returns NULL. */
static struct held_denial *hold(struct enforcer *enforcer)
{
    struct attribution *attribution = &enforcer->attribution;
    struct held_denial *denial =
        attribution->held_count < HELD_MAX ? calloc(1, sizeof(*denial)) : NULL;

    if (!denial) {
        release(enforcer, UINT64_MAX);
        return NULL;
    }
    TAILQ_INIT(&denial->waiters);
    TAILQ_INSERT_TAIL(&attribution->held, denial, link);
    attribution->held_count++;
    return denial;
}

void attribution_open(struct enforcer *enforcer, int channel)
{
    enforcer->attribution.is_open = true;
    enforcer->attribution.channel = channel;
    TAILQ_INIT(&enforcer->attribution.held);
    TAILQ_INIT(&enforcer->attribution.inquiries);
    /* Replies to the gate before this one may still come. */
    enforcer->attribution.serial = clock_now() << 16;
}

static bool describe_socket(struct client_socket client, struct owner_request *request)
{
    union socket_address address = {0};
    struct endpoint source, destination;

    request->type = client.udp_port ? SOCK_DGRAM : SOCK_STREAM;
    request->port = client.udp_port;
    request->peer_port = DNS_PORT;
    if (client.udp_port)
        return true;
    if (getpeername(client.fd, &address.any, &(socklen_t){sizeof(address)}) < 0 ||
        !endpoint_from_socket(&address.any, &source) ||
        !socket_destination(client.fd, address_family(&source.address), &destination))
        return false;
    request->port = source.port;
    request->peer_port = destination.port;
    return true;
}

static bool send_request(const struct attribution *attribution, struct client_socket client,
                         struct owner_request *request)
{
    return describe_socket(client, request) &&
           send(attribution->channel, request,
                offsetof(struct owner_request, line) + strlen(request->line) + 1, MSG_DONTWAIT) > 0;
}

static void settle(struct enforcer *enforcer, struct inquiry *inquiry)
{
    if (inquiry->deadline)
        TAILQ_REMOVE(&enforcer->attribution.inquiries, inquiry, link);
    inquiry->deadline = 0;
    let_go(enforcer, &inquiry->waiters);
}

static void send_inquiries(struct enforcer *enforcer)
{
    struct attribution *attribution = &enforcer->attribution;
    struct inquiry *inquiry = TAILQ_FIRST(&attribution->inquiries), *next;

    for (int sent = 0; inquiry && sent < INQUIRIES_SENT_MAX; inquiry = next) {
        next = TAILQ_NEXT(inquiry, link);
        if (inquiry->socket < 0 ||
            send_request(attribution, (struct client_socket){.fd = inquiry->socket},
                         &(struct owner_request){.serial = inquiry->owner.serial}))
            sent++;
        else
            settle(enforcer, inquiry);
        inquiry->socket = -1;
    }
}

/* What an earlier reply said still holds if the program has gone since. */
static void take_owner(struct owner_reply *owner, const struct owner_reply *reply)
{
    if (reply->pid)
        *owner = *reply;
    owner->program[OWNER_TEXT_MAX - 1] = '\0';
}

void attribution_take_reply(struct enforcer *enforcer, const struct owner_reply *reply)
{
    struct attribution *attribution = &enforcer->attribution;
    struct held_denial *denial = TAILQ_FIRST(&attribution->held);
    struct inquiry *inquiry = TAILQ_FIRST(&attribution->inquiries);

    attribution->is_stalled = false;
    while (denial && !(denial->deadline && denial->owner.serial == reply->serial))
        denial = TAILQ_NEXT(denial, link);
    if (denial) {
        take_owner(&denial->owner, reply);
        denial->deadline = 0;
    }
    release(enforcer, 0);
    while (inquiry && inquiry->owner.serial < reply->serial)
        inquiry = TAILQ_NEXT(inquiry, link);
    if (inquiry && inquiry->owner.serial == reply->serial) {
        take_owner(&inquiry->owner, reply);
        settle(enforcer, inquiry);
    }
    send_inquiries(enforcer);
}

void attribution_expire(struct enforcer *enforcer, uint64_t now)
{
    struct attribution *attribution = &enforcer->attribution;
    size_t before = attribution->held_count;
    struct inquiry *inquiry;

    release(enforcer, now);
    attribution->is_stalled |= attribution->held_count < before;
    while ((inquiry = TAILQ_FIRST(&attribution->inquiries)) && inquiry->deadline <= now) {
        attribution->is_stalled = true;
        settle(enforcer, inquiry);
    }
    send_inquiries(enforcer);
}

bool attribution_awaits(const struct enforcer *enforcer, uint64_t serial)
{
    const struct held_denial *denial = TAILQ_FIRST(&enforcer->attribution.held);
    const struct inquiry *inquiry = TAILQ_FIRST(&enforcer->attribution.inquiries);

    return (denial && denial->owner.serial <= serial) ||
           (inquiry && inquiry->owner.serial <= serial);
}

void attribution_close(struct enforcer *enforcer)
{
    enforcer->attribution.is_open = false;
    attribution_expire(enforcer, UINT64_MAX);
}

struct inquiry *attribution_inquire(struct enforcer *enforcer, int socket, struct waiter *waiter)
{
    struct attribution *attribution = &enforcer->attribution;
    struct inquiry *inquiry;

    if (!attribution->is_tracing || !attribution->is_open)
        return NULL;
    /* Its reply would only show that init is back. */
    if (attribution->is_stalled) {
        send_request(attribution, (struct client_socket){.fd = socket},
                     &(struct owner_request){.serial = ++attribution->serial});
        return NULL;
    }
    if (!(inquiry = malloc(sizeof(*inquiry))))
        return NULL;
    *inquiry = (struct inquiry){.deadline = clock_now() + EXEC_PATIENCE_MS,
                                .socket = socket,
                                .owner.serial = ++attribution->serial};
    TAILQ_INIT(&inquiry->waiters);
    TAILQ_INSERT_TAIL(&attribution->inquiries, inquiry, link);
    waiter_enqueue(waiter, &inquiry->waiters);
    send_inquiries(enforcer);
    return inquiry;
}

struct inquiry *attribution_copy(const struct inquiry *inquiry)
{
    struct inquiry *copy = inquiry ? malloc(sizeof(*copy)) : NULL;

    if (copy)
        *copy = (struct inquiry){.owner = inquiry->owner};
    return copy;
}

void attribution_forget(struct enforcer *enforcer, struct inquiry *inquiry)
{
    if (inquiry)
        settle(enforcer, inquiry);
    free(inquiry);
}

void attribution_name(struct enforcer *enforcer, struct buffer *record,
                      const struct inquiry *inquiry)
{
    struct held_denial *denial = enforcer->attribution.current;

    if (!inquiry || !inquiry->owner.pid)
        return;
    if (record != &enforcer->log.pending) {
        uint64_t serial = denial->owner.serial;

        denial->owner = inquiry->owner;
        denial->owner.serial = serial;
    } else if (audit_room(&enforcer->log, AUDIT_DENIALS) > ESCAPED_PROGRAM_MAX) {
        add_owner(record, &inquiry->owner);
    }
}

/*
 * The destination's entry, or else the oldest of its set. Two destinations that took turns in one
 * entry would have init search /proc for each of their denials.
 */
static struct recent_denial *find_recent(struct attribution *attribution, uint64_t destination)
{
    struct recent_denial *set = attribution->recent[destination % ATTRIBUTION_SETS], *oldest = set;

    for (struct recent_denial *entry = set; entry < set + ATTRIBUTION_WAYS; entry++) {
        if (entry->id == destination)
            return entry;
        if (entry->asked_at < oldest->asked_at)
            oldest = entry;
    }
    return oldest;
}

/* Returns the denial that now waits for the answer, or NULL. */
static struct held_denial *ask(struct enforcer *enforcer, struct client_socket client,
                               uint64_t destination, struct cursor line, bool is_always)
{
    struct attribution *attribution = &enforcer->attribution;
    struct recent_denial *recent = find_recent(attribution, destination);
    uint64_t now = clock_now();
    bool is_repeat = recent->id == destination && now - recent->asked_at < OWNER_INTERVAL_MS;
    struct owner_request request;
    struct held_denial *denial;

    if (!attribution->is_open || (is_repeat && !is_always))
        return NULL;
    request = (struct owner_request){++attribution->serial, destination, .is_repeat = is_repeat};
    snprintf(request.line, sizeof(request.line), "%.*s", CURSOR_PRINT(line));
    if (!send_request(attribution, client, &request))
        return NULL;
    recent->id = destination;
    recent->asked_at = is_repeat ? recent->asked_at : now;
    if (attribution->is_stalled || !(denial = hold(enforcer)))
        return NULL;
    denial->destination = destination;
    denial->owner.serial = request.serial;
    denial->deadline =
        now + (enforcer->shared->feed.wants_programs ? EXEC_PATIENCE_MS : PATIENCE_MS);
    return denial;
}

void attribution_ask(struct enforcer *enforcer, struct client_socket client,
                     const struct verdict *verdict, struct cursor line,
                     const struct denial_event *event)
{
    struct held_denial *denial = ask(enforcer, client, hash_destination(verdict), line,
                                     event && enforcer->shared->feed.wants_programs);

    if (event && denial)
        denial->event = *event;
    else if (event)
        denial_feed_add(&enforcer->shared->feed, event);
}

struct buffer *attribution_begin(struct enforcer *enforcer, const char *event,
                                 const struct verdict *verdict)
{
    struct attribution *attribution = &enforcer->attribution;
    struct held_denial *denial = verdict ? last_held(attribution) : attribution->current;
    struct held_record *record;

    if (verdict && denial &&
        (denial->record_count > 0 || denial->destination != hash_destination(verdict)))
        denial = hold(enforcer);
    attribution->current = denial;
    if (!denial)
        return audit_begin(&enforcer->log, event);
    if (verdict)
        denial->reason = verdict->decision.reason;
    denial->budget = enforcer->budget;
    record = &denial->records[denial->record_count++];
    *record = (struct held_record){event, buffer_make(AUDIT_RECORD_MAX)};
    return &record->members;
}

void attribution_end(struct enforcer *enforcer)
{
    size_t size = enforcer->attribution.current ? 0 : audit_end(&enforcer->log);

    if (enforcer->budget)
        *enforcer->budget += size;
}

void attribution_wait(struct enforcer *enforcer, struct waiter *waiter)
{
    struct held_denial *last = last_held(&enforcer->attribution);

    waiter_enqueue(waiter, last ? &last->waiters : &enforcer->log.waiters);
}
