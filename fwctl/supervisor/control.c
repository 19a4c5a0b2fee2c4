#include "fwctl/supervisor/control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/asking.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/reloading.h"

enum {
    REQUEST_TIMEOUT_MS = 5000,
    BACKLOG = 64
};

struct control_client {
    struct supervisor *supervisor;
    LIST_ENTRY(control_client) link;
    struct event *request;
    struct ucred peer;
};

static void free_with_descriptor(struct event *event)
{
    int fd = event_get_fd(event);

    event_free(event);
    close(fd);
}

static void client_free(struct control_client *client)
{
    LIST_REMOVE(client, link);
    free_with_descriptor(client->request);
    free(client);
}

static enum control_reply answer(const struct control_client *client, const struct message *message,
                                 struct buffer *text)
{
    struct supervisor *supervisor = client->supervisor;
    uint32_t request = message->type;
    char by[64];

    switch (request) {
    case CONTROL_QUESTIONS:
        asking_list(supervisor, text);
        return CONTROL_DONE;
    case CONTROL_ANSWER:
        return asking_answer(supervisor, cursor_make(message->data, message->length),
                             client->peer.uid, text);
    case CONTROL_IDENTIFY:
    case CONTROL_STATUS:
        gate_process_ping(&supervisor->gate);
        records_describe_live(supervisor, request == CONTROL_STATUS, text);
        return text->failed ? CONTROL_FAILED : CONTROL_DONE;
    case CONTROL_RELOAD:
        snprintf(by, sizeof(by), "fwctl reload, uid %u", client->peer.uid);
        return reload_policy(
            supervisor, by,
            message->length == sizeof(struct control_edit) ? (const void *)message->data : NULL,
            text);
    case CONTROL_STOP:
        if (!supervisor->placement.kind->is_sandbox) {
            event_base_loopbreak(supervisor->base);
            return CONTROL_DONE;
        }
        buffer_printf(text, "%s is a sandbox of `fwctl run`, which ends with its command",
                      supervisor->id);
        return CONTROL_FAILED;
    default:
        buffer_printf(text, "%s was started by an older fwctl, which cannot do that",
                      supervisor->id);
        return CONTROL_FAILED;
    }
}

static void on_request(evutil_socket_t fd, short events, void *context)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(message_close) struct message message = {0};
    struct control_client *client = context;
    int fds[] = {-1, client->supervisor->placement.network};
    enum control_reply reply;

    if (!channel_receive(fd, &message)) {
        if (events || errno != EAGAIN)
            client_free(client);
        return;
    }
    reply = answer(client, &message, &text);
    fds[0] = fd_from_bytes("fwctl-reply", buffer_view(&text));
    if (!channel_send(fd, reply, cursor_make(NULL, 0), fds, fds[1] >= 0 ? 2 : 1) &&
        message.type == CONTROL_RELOAD)
        say("%s", buffer_string(&text)); /* whoever asked has not waited to hear it */
    fd_close(&fds[0]);
    if (message.type != CONTROL_STOP || reply != CONTROL_DONE)
        client_free(client);
}

/* False if nobody was waiting. */
static bool accept_client(struct supervisor *supervisor)
{
    AUTO_CLOSE int fd = accept4(event_get_fd(supervisor->control.listener), NULL, NULL,
                                SOCK_NONBLOCK | SOCK_CLOEXEC);
    AUTO_FREE struct control_client *client = calloc(1, sizeof(*client));
    struct timeval timeout = clock_interval(REQUEST_TIMEOUT_MS);
    socklen_t size = sizeof(client->peer);

    if (fd < 0 || !client || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client->peer, &size) < 0 ||
        client->peer.uid != geteuid())
        return fd >= 0;
    client->supervisor = supervisor;
    client->request = event_new(supervisor->base, fd, EV_READ, on_request, client);
    if (!client->request)
        return true;
    event_add(client->request, &timeout);
    LIST_INSERT_HEAD(&supervisor->control.clients, client, link);
    on_request(fd_steal(&fd), 0, STEAL(client)); /* it may be here already */
    return true;
}

static void on_connection(UNUSED evutil_socket_t listener, UNUSED short events, void *context)
{
    accept_client(context);
}

void control_catch_up(struct supervisor *supervisor)
{
    for (int i = 0; i <= BACKLOG && accept_client(supervisor); i++)
        continue;
}

bool control_name(struct control *control, const char *id, struct error *error)
{
    AUTO_FREE char *folder = folder_runtime(error);
    char name[SANDBOX_ID_LENGTH + sizeof(CONTROL_FACTS_SUFFIX)];

    if (!folder)
        return false;
    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, id);
    control->path = folder_join(folder, name);
    snprintf(name, sizeof(name), "%s" CONTROL_FACTS_SUFFIX, id);
    control->facts_path = folder_join(folder, name);
    return (control->path && control->facts_path) || error_no_memory(error);
}

void control_keep_facts(const struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer facts = buffer_make(AUDIT_RECORD_MAX);
    const char *path = supervisor->control.facts_path;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

    records_describe_live(supervisor, false, &facts);
    if (fd < 0 || facts.failed || !fd_write_all(fd, buffer_view(&facts)))
        unlink(path);
}

/* It gets its name only once it listens, since a socket that refuses connections is swept away. */
bool control_open(struct supervisor *supervisor, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_FREE char *path = folder_runtime(error);
    AUTO_CLOSE int folder = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct control *control = &supervisor->control;
    char name[sizeof(supervisor->id) + sizeof(CONTROL_SUFFIX)];

    if (!path || (!control->path && !control_name(control, supervisor->id, error)))
        return false;
    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, supervisor->id);
    if (fd < 0 || folder < 0 || !channel_attach(fd, folder, supervisor->id, bind) ||
        fchmodat(folder, supervisor->id, 0600, 0) < 0 || listen(fd, BACKLOG) < 0 ||
        renameat(folder, supervisor->id, folder, name) < 0)
        return error_errno(error, "cannot make a control socket in %s", path);
    control_keep_facts(supervisor);
    control->listener =
        event_new(supervisor->base, fd, EV_READ | EV_PERSIST, on_connection, supervisor);
    if (control->listener)
        fd_steal(&fd);
    return (control->listener && event_add(control->listener, NULL) == 0) || error_no_memory(error);
}

void control_close(struct control *control)
{
    if (control->facts_path)
        unlink(control->facts_path);
    if (control->path)
        unlink(control->path);
    free(STEAL(control->facts_path));
    free(STEAL(control->path));
    if (control->listener)
        free_with_descriptor(STEAL(control->listener));
    while (!LIST_EMPTY(&control->clients))
        client_free(LIST_FIRST(&control->clients));
}
