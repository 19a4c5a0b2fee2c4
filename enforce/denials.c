#include "enforce/denials.h"

#include "base/hash.h"

size_t denials_count(const struct denials *denials)
{
    size_t count = __atomic_load_n(&denials->count, __ATOMIC_ACQUIRE);

    return MIN(count, DENIALS_MAX);
}

bool denials_add(struct denials *denials, struct cursor text)
{
    uint64_t hash = hash_bytes(text, 0);
    size_t count = denials_count(denials);

    for (size_t i = 0; i < count; i++) {
        if (denials->hashes[i] == hash) {
            denials->times[i]++;
            return false;
        }
    }
    if (count == DENIALS_MAX) {
        denials->unlisted++;
        return false;
    }
    denials->hashes[count] = hash;
    denials->times[count] = 1;
    cursor_to_string(cursor_take_up_to(&text, DENIAL_TEXT_MAX - 1), denials->texts[count],
                     DENIAL_TEXT_MAX);
    __atomic_store_n(&denials->count, count + 1, __ATOMIC_RELEASE);
    return true;
}

void denials_get(const struct denials *denials, size_t index, struct buffer *text)
{
    for (size_t i = 0; i < DENIAL_TEXT_MAX; i++) {
        uint8_t byte = (uint8_t)denials->texts[index][i];

        if (byte == '\0')
            break;
        buffer_append_u8(text, byte >= ' ' && byte <= '~' ? byte : '?');
    }
}

void denial_feed_add(struct denial_feed *feed, const struct denial_event *event)
{
    feed->events[feed->count % DENIAL_FEED_SIZE] = *event;
    __atomic_store_n(&feed->count, feed->count + 1, __ATOMIC_SEQ_CST);
}

bool denial_feed_get(const struct denial_feed *feed, uint64_t index, struct denial_event *event)
{
    *event = feed->events[index % DENIAL_FEED_SIZE];
    event->host[sizeof(event->host) - 1] = '\0';
    event->reason[sizeof(event->reason) - 1] = '\0';
    event->program[sizeof(event->program) - 1] = '\0';
    event->line[sizeof(event->line) - 1] = '\0';
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __atomic_load_n(&feed->count, __ATOMIC_RELAXED) - index < DENIAL_FEED_SIZE;
}
