#include "fwctl/up/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "base/syscalls.h"

enum {
    FACTS_MAX = 64 << 10,
    STOP_PATIENCE_MS = 90000,
};

const char *listener_fact(const struct listener *listener, const char *key)
{
    return json_string_value(json_object_get(listener->facts, key)) ?: "";
}

/* False if nobody holds the file. */
static bool read_listener(const char *folder, const char *name, struct listener *listener)
{
    AUTO_BUFFER struct buffer text = buffer_make(FACTS_MAX);
    struct flock lock = {.l_type = F_RDLCK};
    char path[PATH_MAX];
    AUTO_CLOSE int fd = path_join(folder, name, path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0 || fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK ||
        !fd_read_all(fd, &text))
        return false;
    *listener = (struct listener){lock.l_pid, json_loads(buffer_string(&text), 0, NULL)};
    buffer_truncate(&text, 0);
    snprintf(path, sizeof(path), "%s/%s" REFUSAL_SUFFIX, folder, listener_fact(listener, "id"));
    if (file_read(AT_FDCWD, path, &text, &(struct error){0}))
        json_object_set_new(listener->facts, "refusal", json_string_nocheck(buffer_string(&text)));
    return true;
}

bool listeners_list(struct listeners *listeners, const char *which, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_FREE char *folder = folder_runtime(error);

    if (!folder || !folder_list(folder, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        struct cursor name = cursor_from_string(names.items[i]);
        struct listener listener, *slot = NULL;
        bool is_meant;

        if (!cursor_skip_suffix(&name, LISTENER_SUFFIX) ||
            !read_listener(folder, names.items[i], &listener))
            continue;
        is_meant = !which || cursor_equals(name, which) ||
                   (which[0] && strcmp(which, listener_fact(&listener, "name")) == 0);
        if (is_meant && (slot = ARRAY_PUSH(listeners->items, listeners->count)))
            *slot = listener;
        else
            json_decref(listener.facts);
        if (is_meant && !slot)
            return error_no_memory(error);
    }
    return true;
}

void listeners_free(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        json_decref(listeners->items[i].facts);
    free(listeners->items);
}

const struct listener *listeners_find(const struct listeners *listeners, const char *key,
                                      const char *value)
{
    for (size_t i = 0; value && value[0] && i < listeners->count; i++)
        if (strcmp(listener_fact(&listeners->items[i], key), value) == 0)
            return &listeners->items[i];
    return NULL;
}

bool listener_stop(const struct listener *listener, struct error *error)
{
    const char *id = listener_fact(listener, "id");
    AUTO_CLOSE int process = sys_pidfd_open(listener->pid);

    if (process < 0 || sys_pidfd_send_signal(process, SIGTERM, NULL, 0) < 0)
        return errno == ESRCH || error_errno(error, "cannot stop the listener %s", id);
    sys_pidfd_send_signal(process, SIGCONT, NULL, 0);
    return poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, STOP_PATIENCE_MS) > 0 ||
           error_set(error, "the listener %s, process %d, does not end", id, listener->pid);
}
