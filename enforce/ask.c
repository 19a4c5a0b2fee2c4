/* Ask mode: connections that wait for a person, and the addresses that stand in meanwhile. */
#include "base/clock.h"
#include "base/hash.h"
#include "enforce/enforcer.h"

bool enforcer_hold(struct enforcer *enforcer, const struct verdict *verdict,
                   struct client_socket client, struct waiter *waiter)
{
    AUTO_BUFFER struct buffer line = buffer_make(DENIAL_TEXT_MAX);
    struct approvals *approvals = &enforcer->shared->approvals;
    const struct host *host = verdict->host;
    uint16_t port = verdict->port;
    bool is_new = approvals_find(approvals, host, port) != APPROVAL_ASKED;

    if (is_new && !approvals_ask(approvals, host, port, clock_now()))
        return false;
    buffer_printf(&line, "waiting for approval of %s; in another terminal, run: fwctl approve",
                  host_format(host, port).text);
    enforcer_note(enforcer, buffer_view(&line));
    if (is_new) {
        cursor_to_string(buffer_view(&line), enforcer->shared->last_question, DENIAL_TEXT_MAX);
        __atomic_add_fetch(&enforcer->shared->questions, 1, __ATOMIC_RELEASE);
        attribution_ask(enforcer, client, verdict, buffer_view(&line), NULL);
    }
    waiter_enqueue(waiter, &enforcer->held);
    return true;
}

void enforcer_release(struct enforcer *enforcer)
{
    struct approvals *approvals = &enforcer->shared->approvals;

    for (struct approval *item = approvals->items; item < approvals->items + approvals->count;
         item++)
        if (item->state == APPROVAL_ASKED &&
            enforcer_preview(enforcer, &item->host, item->port).action != ACTION_ASK)
            item->state = APPROVAL_NONE;
    waiters_wake(&enforcer->held);
    approvals_tidy(approvals);
}

/* From 198.18.0.0/15, which RFC 2544 keeps off the internet. The address book leads back to the
 * name. */
struct address enforcer_stand_in(struct enforcer *enforcer, const struct hostname *name)
{
    uint64_t hash = hash_bytes(hostname_view(name), 0);
    struct address address =
        ADDRESS_V4(198, 18 + (hash & 1), hash >> 8 & 0xff, 1 + (hash >> 16) % 254);

    address_book_remember(&enforcer->shared->address_book, &address, name, true);
    return address;
}
