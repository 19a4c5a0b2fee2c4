/* A secret, and the strings of init's report of a program. */
#include <jansson.h>

#include "base/json.h"
#include "gate/spawn.h"
#include "tests/fuzz/support/fuzz.h"

static bool is_in_key(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-';
}

void fuzz(struct cursor input)
{
    struct cursor first = take_part(&input), secret = cursor_take_while(&first, is_in_key);
    SCRATCH(keyring);
    SCRATCH(json);
    json_t *record, *argument;
    size_t i, total = 0;

    add_key(&keyring, KEY_SECRET, "KEY", secret);
    json_open_object(&json, NULL);
    spawn_format(&(struct spawn_head){.pid = 2}, input, buffer_view(&keyring), &json);
    json_close_object(&json);
    record = json_loads(buffer_string(&json), 0, NULL);
    assert(record);
    json_array_foreach(json_object_get(record, "command"), i, argument) {
        size_t length = json_string_length(argument);

        assert(secret.length == 0 ||
               !memmem(json_string_value(argument), length, secret.data, secret.length));
        total += length;
    }
    /* A mask, or a replacement character, is three bytes. */
    assert(total <= 3 * (size_t)SPAWN_COMMAND_MAX);
    json_decref(record);
}
