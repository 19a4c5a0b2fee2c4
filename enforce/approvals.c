#include "enforce/approvals.h"

enum approval_state approvals_find(const struct approvals *approvals, const struct host *host,
                                   uint16_t port)
{
    enum approval_state general = APPROVAL_NONE;

    for (const struct approval *item = approvals->items; item < approvals->items + approvals->count;
         item++) {
        if (!host_equal(&item->host, host))
            continue;
        if (port == 0 ? item->state == APPROVAL_YES : item->port == port)
            return item->state;
        if (item->port == 0 && (item->state == APPROVAL_NO || port == 443 || port == 80))
            general = item->state;
    }
    return general;
}

static bool add(struct approvals *approvals, const struct approval *approval)
{
    if (approvals->count == APPROVALS_MAX)
        return false;
    approvals->items[approvals->count] = *approval;
    approvals->count++;
    return true;
}

bool approvals_ask(struct approvals *approvals, const struct host *host, uint16_t port,
                   uint64_t now)
{
    size_t open = 0;

    for (size_t i = 0; i < approvals->count; i++)
        open += approvals->items[i].state == APPROVAL_ASKED;
    return open < QUESTIONS_MAX &&
           add(approvals, &(struct approval){APPROVAL_ASKED, *host, port, now});
}

bool approvals_have_room(const struct approvals *approvals, const struct approval *answer)
{
    for (size_t i = 0; i < approvals->count; i++)
        if (approvals->items[i].port == answer->port &&
            host_equal(&approvals->items[i].host, &answer->host))
            return true;
    return approvals->count < APPROVALS_MAX;
}

void approvals_answer(struct approvals *approvals, const struct approval *answer)
{
    bool is_recorded = false;

    for (struct approval *item = approvals->items; item < approvals->items + approvals->count;
         item++) {
        if (!host_equal(&item->host, &answer->host))
            continue;
        if (item->port == answer->port ||
            (answer->port == 0 && (item->state == APPROVAL_ASKED || answer->state == APPROVAL_NO ||
                                   item->port == 443 || item->port == 80)))
            item->state = answer->state;
        is_recorded |= item->port == answer->port;
    }
    if (!is_recorded)
        add(approvals, answer);
}

bool approvals_expire(struct approvals *approvals, uint64_t now)
{
    bool has_expired = false;

    for (struct approval *item = approvals->items; item < approvals->items + approvals->count;
         item++) {
        if (item->state == APPROVAL_ASKED && now - item->asked_at >= QUESTION_PATIENCE_MS) {
            item->state = APPROVAL_EXPIRED;
            has_expired = true;
        }
    }
    return has_expired;
}

void approvals_tidy(struct approvals *approvals)
{
    size_t kept = 0;

    for (size_t i = 0; i < approvals->count; i++)
        if (approvals->items[i].state != APPROVAL_NONE && approvals->items[i].state < APPROVAL_ONCE)
            approvals->items[kept++] = approvals->items[i];
    approvals->count = kept;
}
