#include "fwctl/live.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/chain.h"
#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "base/list.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/placement.h"

/* A supervisor that was stopped, with Ctrl-Z say, does not answer at all. */
enum {
    IDENTIFY_TIMEOUT_MS = 5000,
    REQUEST_TIMEOUT_MS = 90000
};

/* Returns the reply's type, or -1 with errno set. */
static int request_of(int folder, const char *id, enum control_request request, struct cursor data,
                      struct buffer *text, int *network)
{
    struct timeval timeout =
        clock_interval(request == CONTROL_IDENTIFY ? IDENTIFY_TIMEOUT_MS : REQUEST_TIMEOUT_MS);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    CLEANUP(message_close) struct message reply = {0};
    char name[64];

    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, id);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
        return -1;
    if (!control_address(fd, folder, name, connect)) {
        if (errno == ECONNREFUSED && unlinkat(folder, name, 0) == 0)
            errno = ENOENT;
        return -1;
    }
    if (!channel_send(fd, request, data, NULL, 0) || !channel_receive(fd, &reply) ||
        reply.fd_count == 0 || !fd_read_all(reply.fds[0], text))
        return -1;
    if (network && reply.fd_count > 1)
        *network = fd_steal(&reply.fds[1]);
    if (request == CONTROL_STOP && reply.type == CONTROL_DONE && recv(fd, name, 1, 0) < 0 &&
        errno == EAGAIN)
        return -1;
    return (int)MIN(reply.type, CONTROL_INVALID);
}

enum control_reply live_ask(const struct lives *lives, const struct live *live,
                            enum control_request request, struct buffer *text)
{
    return live_tell(lives, live, request, cursor_make(NULL, 0), text);
}

enum control_reply live_tell(const struct lives *lives, const struct live *live,
                             enum control_request request, struct cursor data, struct buffer *text)
{
    int reply = -1;

    errno = EAGAIN;
    if (live->facts)
        reply = request_of(lives->folder, live->id, request, data, text, NULL);
    if (reply >= 0)
        return reply;
    buffer_printf(text, "%s does not answer: %s", live->id,
                  errno == EAGAIN ? "is it stopped?" : strerror(errno));
    return CONTROL_FAILED;
}

const char *live_fact(const struct live *live, const char *key)
{
    return json_string_value(json_object_get(live->facts, key)) ?: "";
}

bool live_is_server(const struct live *live)
{
    return strcmp(live_fact(live, "placement"), PLACEMENT_SERVE) == 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool names_same_file(const char *a, const char *b)
{
    struct stat a_status, b_status;

    return a && stat(a, &a_status) == 0 && stat(b, &b_status) == 0 &&
           is_same_file(&a_status, &b_status);
}

static bool is_called(const struct live *live, const char *which)
{

    return strcmp(which, live->id) == 0 || strcmp(which, live_fact(live, "name")) == 0 ||
           names_same_file(which, live_fact(live, "log"));
}

static void live_free(struct live *live)
{
    json_decref(live->facts);
    fd_close(&live->network);
}

static bool add(struct lives *lives, const char *file, const char *which)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);
    struct cursor id = cursor_from_string(file);
    struct live live = {.network = -1}, *slot;

    if (!cursor_skip_suffix(&id, CONTROL_SUFFIX) || !cursor_to_string(id, live.id, sizeof(live.id)))
        return true;
    if (request_of(lives->folder, live.id, CONTROL_IDENTIFY, cursor_make(NULL, 0), &text,
                   &live.network) == CONTROL_DONE)
        live.facts = json_loads(buffer_string(&text), 0, NULL);
    else if (errno != EAGAIN)
        return true;
    if (which && !is_called(&live, which)) {
        live_free(&live);
        return true;
    }
    slot = ARRAY_PUSH(lives->items, lives->count);
    if (slot)
        *slot = live;
    else
        live_free(&live);
    return slot != NULL;
}

bool lives_list(struct lives *lives, const char *which, struct error *error)
{
    AUTO_FREE char *path = folder_runtime(error);
    const struct dirent *entry;
    bool is_listed = true;
    DIR *listing;

    if (!path)
        return false;
    lives->folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    listing = lives->folder < 0 ? NULL : opendir(path);
    if (!listing)
        return error_errno(error, "cannot list %s", path);
    while (is_listed && (entry = readdir(listing)))
        is_listed = add(lives, entry->d_name, which);
    closedir(listing);
    return is_listed || error_no_memory(error);
}

void lives_free(struct lives *lives)
{
    for (size_t i = 0; i < lives->count; i++)
        live_free(&lives->items[i]);
    free(lives->items);
    if (lives->folder > 0)
        close(lives->folder);
}

const struct live *lives_only(const struct lives *lives, const char *which, struct error *error)
{
    AUTO_BUFFER struct buffer list = buffer_make(sizeof(error->message) / 2);

    if (lives->count == 1)
        return &lives->items[0];
    for (size_t i = 0; i < lives->count; i++) {
        const char *name = live_fact(&lives->items[i], "name");

        buffer_printf(&list, " %s%s%s%s", lives->items[i].id, name[0] ? " (" : "", name,
                      name[0] ? ")" : "");
    }
    if (lives->count > 1)
        error_set(error, "%zu sandboxes are live; name one of:%s", lives->count,
                  buffer_string(&list));
    else if (which)
        error_set(error, "no live sandbox of yours has the name, id or log \"%s\"", which);
    else
        error_set(error, "no sandbox of yours is live");
    if (lives->count == 0 && geteuid() != 0 && access("/run/fwctl", F_OK) == 0)
        error_advise(error, "for a fence that root put up, ask as root");
    return NULL;
}

const struct live *lives_fencing(const struct lives *lives, int network, const char *interface)
{
    struct stat wanted, fenced;

    for (const struct live *live = lives->items; live < lives->items + lives->count; live++)
        if (fstat(network, &wanted) == 0 && fstat(live->network, &fenced) == 0 &&
            is_same_file(&wanted, &fenced) && strcmp(live_fact(live, "interface"), interface) == 0)
            return live;
    return NULL;
}

static bool uses(const struct live *live, const char *path)
{
    const json_t *files = json_object_get(live->facts, "policy_files");

    for (size_t i = 0; i < json_array_size(files); i++)
        if (names_same_file(json_string_value(json_array_get(files, i)), path))
            return true;
    return names_same_file(live_fact(live, "editable_policy"), path);
}

bool lives_reload_users_of(const char *path, const struct control_edit *edit)
{
    CLEANUP(lives_free) struct lives lives = {0};
    bool have_reloaded = true, is_used = false;
    struct error error;

    if (!lives_list(&lives, NULL, &error)) {
        say("%s", error.message);
        return false;
    }
    for (const struct live *live = lives.items; live < lives.items + lives.count; live++) {
        AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);

        if (!uses(live, path))
            continue;
        is_used = true;
        have_reloaded &=
            live_tell(&lives, live, CONTROL_RELOAD, cursor_make(edit, edit ? sizeof(*edit) : 0),
                      &outcome) == CONTROL_DONE;
        say("%s", buffer_string(&outcome));
    }
    if (edit && lives.count > 0 && !is_used)
        say("no live sandbox uses that file; `fwctl status` shows the files that each does");
    return have_reloaded;
}
