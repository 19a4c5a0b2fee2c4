#include "gate/spawn.h"

#include "base/json.h"
#include "proxy/auth/mask.h"

void spawn_format(const struct spawn_head *head, struct cursor strings, struct cursor keyring,
                  struct buffer *json)
{
    struct cursor program = cursor_from_string(""), cwd = program, argument;
    bool is_truncated = head->is_truncated;
    size_t room = SPAWN_COMMAND_MAX;

    cursor_take_until(&strings, '\0', &program);
    cursor_take_until(&strings, '\0', &cwd);
    mask_add_text(json, "program", program, PATH_MAX, keyring);
    json_open_array(json, "command");
    while (room > 0 && cursor_take_until(&strings, '\0', &argument)) {
        mask_add_text(json, NULL, argument, room, keyring);
        is_truncated |= argument.length > room;
        room -= MIN(room, argument.length + 1);
    }
    json_close_array(json);
    mask_add_text(json, "cwd", cwd, PATH_MAX, keyring);
    json_add_number(json, "pid", head->pid);
    json_add_number(json, "parent", head->parent);
    if (head->exec)
        json_add_number(json, "exec", head->exec);
    if (is_truncated || !cursor_at_end(&strings))
        json_add_bool(json, "truncated", true);
}
