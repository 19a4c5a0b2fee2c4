#include "proxy/auth/renewal_queue.h"

void renewal_queue_ask(struct renewal_queue *queue, const char *name, struct waiter *waiter)
{
    struct cursor names = buffer_view(&queue->names), asked;

    if (TAILQ_EMPTY(&queue->waiters))
        TAILQ_INIT(&queue->waiters);
    if (!waiter->queue)
        waiter_enqueue(waiter, &queue->waiters);
    while (cursor_take_until(&names, 0, &asked))
        if (cursor_equals(asked, name))
            return;
    if (buffer_length(&queue->names) == 0)
        queue->names = buffer_make(INT32_MAX); /* the policy bounds it */
    buffer_append(&queue->names, name, strlen(name) + 1);
}

const char *renewal_queue_unsent(const struct renewal_queue *queue)
{
    struct cursor names = buffer_view(&queue->names);

    cursor_skip(&names, queue->sent);
    return cursor_at_end(&names) ? NULL : (const char *)names.data;
}

void renewal_queue_mark_sent(struct renewal_queue *queue)
{
    queue->sent += strlen(renewal_queue_unsent(queue)) + 1;
}

void renewal_queue_answer(struct renewal_queue *queue, bool has_news)
{
    buffer_consume(&queue->names, queue->sent);
    if (buffer_length(&queue->names) == 0)
        buffer_free(&queue->names);
    queue->was_in_vain = !has_news && (queue->was_in_vain || queue->sent > 0);
    queue->sent = 0;
    queue->has_news = has_news;
    waiters_wake(&queue->waiters);
}
