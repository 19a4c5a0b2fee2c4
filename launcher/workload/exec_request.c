/* Each string ends with a NUL: the folder, the variables, an empty one, and then the command. */
#include "launcher/workload/exec_request.h"

#include <errno.h>

#include "base/fd.h"

enum {
    REQUEST_MAX = 8 << 20 /* more than execve(2) takes */
};

static void pack_strings(struct buffer *out, const struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        buffer_append(out, strings->items[i], strlen(strings->items[i]) + 1);
}

int exec_request_pack(const struct exec_request *request)
{
    AUTO_BUFFER struct buffer packed = buffer_make(REQUEST_MAX);

    buffer_printf(&packed, "%s%c", request->cwd ?: "", '\0');
    pack_strings(&packed, &request->environment);
    buffer_append_u8(&packed, '\0');
    pack_strings(&packed, &request->command);
    errno = E2BIG;
    return packed.failed ? -1 : fd_from_bytes("fwctl-exec", buffer_view(&packed));
}

bool exec_request_unpack(int file, struct exec_request *request)
{
    AUTO_BUFFER struct buffer packed = buffer_make(REQUEST_MAX);
    struct strings *list = &request->environment;
    struct cursor rest, item;

    if (!fd_read_all(file, &packed))
        return false;
    request->cwd = strdup(buffer_string(&packed));
    rest = buffer_view(&packed);
    cursor_take_until(&rest, '\0', &item);
    while (cursor_take_until(&rest, '\0', &item)) {
        if (item.length == 0 && list == &request->environment)
            list = &request->command;
        else if (!strings_add_text(list, item))
            return false;
    }
    return request->cwd != NULL;
}

void exec_request_free(struct exec_request *request)
{
    free(request->cwd);
    strings_free(&request->environment);
    strings_free(&request->command);
}
