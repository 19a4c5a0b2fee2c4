/* What systemd's socket sends, once it has accepted the user. */
#include "launcher/cgroup/scope_bus.h"
#include "tests/fuzz/support/fuzz.h"

static size_t number_at(struct cursor message, size_t offset)
{
    size_t value = 0;

    for (size_t i = 0; i < 4; i++)
        value = value << 8 | message.data[offset + (message.data[0] == 'l' ? 3 - i : i)];
    return value;
}

static bool is_inside(struct cursor part, struct cursor whole)
{
    return part.data >= whole.data && part.data + part.length <= whole.data + whole.length;
}

static void check_message(struct cursor message, const struct bus_news *news)
{
    struct cursor alone = message;
    struct bus_news again;

    assert(message.length == 16 + (number_at(message, 12) + 7) / 8 * 8 + number_at(message, 4));
    for (size_t length = 0; length < message.length; length += piece_size()) {
        struct cursor prefix = cursor_make(message.data, length);

        assert(bus_read(&prefix, &again) == PARSE_MORE && prefix.length == length);
    }
    assert(bus_read(&alone, &again) == PARSE_DONE && again.kind == news->kind);
    assert(same(again.unit, news->unit) && same(again.text, news->text));
    if (news->kind == BUS_JOB_REMOVED)
        assert(holds(message, "JobRemoved") && is_inside(news->unit, message) &&
               is_inside(news->text, message));
}

void fuzz(struct cursor input)
{
    struct cursor before = input;
    struct bus_news news;

    while (bus_read(&input, &news) == PARSE_DONE)
        check_message(cursor_take_up_to(&before, before.length - input.length), &news);
}
