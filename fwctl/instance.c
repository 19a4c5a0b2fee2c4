#include "fwctl/instance.h"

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
#include "base/path.h"
#include "fwctl/say.h"

/* A supervisor that was stopped, with Ctrl-Z say, does not answer at all. */
enum {
    IDENTIFY_TIMEOUT_MS = 5000,
    REQUEST_TIMEOUT_MS = 90000
};

/* Removes what a supervisor that was killed has left. The socket goes last, as it leads here. */
static void sweep(int folder, const char *id, const char *socket_name)
{
    DIR *listing = fdopendir(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct cursor name = cursor_from_string(entry->d_name);

        if (cursor_skip_prefix(&name, id) && cursor_skip_prefix(&name, "-"))
            unlinkat(folder, entry->d_name, 0);
    }
    if (listing)
        closedir(listing);
    unlinkat(folder, socket_name, 0);
}

/* Returns the connection, or -1 with errno set: ENOENT if that sandbox has ended. */
static int connect_to(int folder, const char *id, uint64_t timeout_ms)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct timeval timeout = clock_interval(timeout_ms);
    char name[64];

    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, id);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
        return -1;
    if (!channel_attach(fd, folder, name, connect)) {
        if (errno == ECONNREFUSED) {
            sweep(folder, id, name);
            errno = ENOENT;
        } else if (errno == ENOENT && faccessat(folder, name, F_OK, 0) == 0) {
            errno = ENOTSUP; /* the address leads through /proc, and that is what is missing */
        }
        return -1;
    }
    return fd_steal(&fd);
}

static int send_request(int folder, const char *id, enum control_request request,
                        struct cursor data, uint64_t timeout_ms)
{
    AUTO_CLOSE int fd = connect_to(folder, id, timeout_ms);

    return fd >= 0 && channel_send(fd, request, data, NULL, 0) ? fd_steal(&fd) : -1;
}

int instance_connect(const struct instances *instances, const struct instance *instance)
{
    errno = instance->silence;
    return instance->silence ? -1 : connect_to(instances->folder, instance->id, REQUEST_TIMEOUT_MS);
}

const char *instance_silence(int cause)
{
    if (cause == ENOENT || cause == EPIPE || cause == ECONNRESET)
        return "it has ended";
    return cause == EAGAIN ? "is it stopped?" : strerror(cause);
}

/* Returns the reply's type, or -1 with errno set. */
static int request_of(int folder, const char *id, enum control_request request, struct cursor data,
                      struct buffer *text, int *network)
{
    AUTO_CLOSE int fd =
        send_request(folder, id, request, data,
                     request == CONTROL_IDENTIFY ? IDENTIFY_TIMEOUT_MS : REQUEST_TIMEOUT_MS);
    CLEANUP(message_close) struct message reply = {0};

    if (fd < 0 || !channel_receive(fd, &reply))
        return -1;
    errno = EPROTO;
    if (reply.fd_count == 0 || !fd_read_all(reply.fds[0], text))
        return -1;
    if (network && reply.fd_count > 1)
        *network = fd_steal(&reply.fds[1]);
    if (request == CONTROL_STOP && reply.type == CONTROL_DONE && recv(fd, &(char){0}, 1, 0) < 0 &&
        errno == EAGAIN)
        return -1;
    return (int)MIN(reply.type, CONTROL_INVALID);
}

bool instance_has_ended(const struct instances *instances, const struct instance *instance)
{
    AUTO_CLOSE int fd = send_request(instances->folder, instance->id, CONTROL_IDENTIFY,
                                     cursor_make(NULL, 0), IDENTIFY_TIMEOUT_MS);

    return fd < 0 && errno == ENOENT;
}

enum control_reply instance_ask(const struct instances *instances, const struct instance *instance,
                                enum control_request request, struct buffer *text)
{
    return instance_tell(instances, instance, request, cursor_make(NULL, 0), text);
}

enum control_reply instance_tell(const struct instances *instances, const struct instance *instance,
                                 enum control_request request, struct cursor data,
                                 struct buffer *text)
{
    int reply = instance->silence
                    ? -1
                    : request_of(instances->folder, instance->id, request, data, text, NULL);
    int cause = instance->silence ?: errno;
    AUTO_CLOSE int queued = -1;

    if (reply >= 0)
        return reply;
    buffer_printf(text, "%s does not answer: %s", instance->id, instance_silence(cause));
    if (request != CONTROL_RELOAD)
        return CONTROL_FAILED;
    /* One that is known to be meant finds the request when it goes on. */
    if (instance->silence == EAGAIN && instance->facts)
        queued = send_request(instances->folder, instance->id, request, data, IDENTIFY_TIMEOUT_MS);
    if (queued >= 0)
        buffer_append_string(text, " (it keeps its old policy until it goes on, and then reloads)");
    else
        buffer_printf(text, " (it may still have its old policy; later, run `fwctl reload %s`)",
                      instance->id);
    return CONTROL_FAILED;
}

const char *instance_fact(const struct instance *instance, const char *key)
{
    return json_string_value(json_object_get(instance->facts, key)) ?: "";
}

bool instance_is_server(const struct instance *instance)
{
    return strcmp(instance_fact(instance, "placement"), CONTROL_PLACEMENT_SERVE) == 0;
}

bool instance_is_sandbox(const struct instance *instance)
{
    return strcmp(instance_fact(instance, "placement"), CONTROL_PLACEMENT_RUN) == 0;
}

bool instance_is_split(const struct instance *instance)
{
    return strcmp(instance_fact(instance, "placement"), CONTROL_PLACEMENT_SPLIT) == 0;
}

bool instance_is_fence(const struct instance *instance)
{
    return instance->network >= 0 || json_object_get(instance->facts, "network_inode");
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

static bool is_called(const struct instance *instance, const char *which)
{
    return strcmp(which, instance->id) == 0 ||
           strcmp(which, instance_fact(instance, "name")) == 0 ||
           names_same_file(which, instance_fact(instance, "log"));
}

static void instance_free(struct instance *instance)
{
    json_decref(instance->facts);
    fd_close(&instance->network);
}

static json_t *read_facts(const struct instances *instances, const struct instance *instance)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);
    char name[sizeof(instance->id) + sizeof(CONTROL_FACTS_SUFFIX)];

    snprintf(name, sizeof(name), "%s" CONTROL_FACTS_SUFFIX, instance->id);
    file_read(instances->folder, name, &text, &(struct error){0});
    return json_loads(buffer_string(&text), 0, NULL);
}

/* So that one that is stopped holds up no command that names another. */
static bool is_called_otherwise(const struct instances *instances, struct instance instance,
                                const char *which)
{
    bool is_other;

    if (strcmp(which, instance.id) == 0)
        return false;
    instance.facts = read_facts(instances, &instance);
    is_other = instance.facts && !is_called(&instance, which);
    json_decref(instance.facts);
    return is_other;
}

/* One that ends while it is asked fails to answer too, so it is looked for once more. */
static bool identify(const struct instances *instances, struct instance *instance)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);
    int reply = request_of(instances->folder, instance->id, CONTROL_IDENTIFY, cursor_make(NULL, 0),
                           &text, &instance->network);

    if (reply != CONTROL_DONE) {
        instance->silence = reply < 0 ? errno : EPROTO;
        if (instance->silence == ENOENT ||
            (instance->silence != EAGAIN && instance_has_ended(instances, instance)))
            return false;
    }
    instance->facts = instance->silence ? read_facts(instances, instance)
                                        : json_loads(buffer_string(&text), 0, NULL);
    if (!instance->facts && !instance->silence)
        instance->silence = EPROTO;
    return true;
}

static bool add(struct instances *instances, const char *file, const char *which)
{
    struct cursor id = cursor_from_string(file);
    struct instance instance = {.network = -1}, *slot;

    if (!cursor_skip_suffix(&id, CONTROL_SUFFIX) ||
        !cursor_to_string(id, instance.id, sizeof(instance.id)) ||
        (which && is_called_otherwise(instances, instance, which)) ||
        !identify(instances, &instance))
        return true;
    if (which && !is_called(&instance, which)) {
        instance_free(&instance);
        return true;
    }
    slot = ARRAY_PUSH(instances->items, instances->count);
    if (slot)
        *slot = instance;
    else
        instance_free(&instance);
    return slot != NULL;
}

bool instances_list(struct instances *instances, const char *which, struct error *error)
{
    AUTO_FREE char *path = folder_runtime(error);
    const struct dirent *entry;
    bool is_listed;
    DIR *listing;

    if (!path)
        return false;
    instances->folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    listing = instances->folder < 0 ? NULL : opendir(path);
    if (!listing)
        return error_errno(error, "cannot list %s", path);
    for (errno = 0; (entry = readdir(listing)) && add(instances, entry->d_name, which);)
        errno = 0;
    is_listed = (!entry && errno == 0) || error_errno(error, "cannot list %s", path);
    closedir(listing);
    return is_listed;
}

void instances_free(struct instances *instances)
{
    for (size_t i = 0; i < instances->count; i++)
        instance_free(&instances->items[i]);
    free(instances->items);
    if (instances->folder > 0)
        close(instances->folder);
}

char *instances_project_folder(const char *project, struct error *error)
{
    char name[64];

    snprintf(name, sizeof(name), "devcontainers/%.16s",
             digest_bytes(cursor_from_string(project)).text);
    return folder_in_state(name, error);
}

/* A workload can make such a link, but not the folder. */
char *instances_find_project(void)
{
    char folder[PATH_MAX], link[PATH_MAX];
    struct stat status;

    if (!getcwd(folder, sizeof(folder)))
        return NULL;
    for (; strcmp(folder, "/") != 0; path_parent(folder, folder)) {
        AUTO_FREE char *kept =
            path_join(folder, DEVCONTAINER_LINK, link) && lstat(link, &status) == 0
                ? instances_project_folder(folder, &(struct error){0})
                : NULL;

        if (kept && access(kept, F_OK) == 0)
            return strdup(folder);
    }
    return NULL;
}

static bool is_container_of(const struct instance *instance, const char *project)
{
    return instance_is_split(instance) &&
           strcmp(instance_fact(instance, "workspace"), project) == 0;
}

bool instances_list_meant(struct instances *instances, const char *which, struct error *error)
{
    AUTO_FREE char *project = which ? NULL : instances_find_project();
    bool has_own = false;
    size_t kept = 0;

    if (!instances_list(instances, which, error))
        return false;
    if (!project)
        return true;
    for (size_t i = 0; i < instances->count; i++)
        has_own |= is_container_of(&instances->items[i], project);
    for (struct instance *instance = instances->items;
         instance < instances->items + instances->count; instance++) {
        if (has_own ? is_container_of(instance, project) : !instance_is_split(instance))
            instances->items[kept++] = *instance;
        else
            instance_free(instance);
    }
    instances->omits_others = kept < instances->count;
    instances->count = kept;
    return true;
}

const struct instance *instances_only(const struct instances *instances, const char *which,
                                      struct error *error)
{
    AUTO_BUFFER struct buffer list = buffer_make(sizeof(error->message) / 2);

    if (instances->count == 1)
        return &instances->items[0];
    for (size_t i = 0; i < instances->count; i++) {
        const char *name = instance_fact(&instances->items[i], "name");

        buffer_printf(&list, " %s%s%s%s", instances->items[i].id, name[0] ? " (" : "", name,
                      name[0] ? ")" : "");
    }
    if (instances->count > 1)
        error_set(error, "%zu sandboxes are live; name one of:%s", instances->count,
                  buffer_string(&list));
    else if (which)
        error_set(error, "no live sandbox of yours has the name, id or log \"%s\"", which);
    else
        error_set(error, "no sandbox of %s is live",
                  instances->omits_others ? "this project" : "yours");
    if (instances->count == 0 && geteuid() != 0 && access("/run/fwctl", F_OK) == 0)
        error_advise(error, "for a fence that root put up, ask as root");
    return NULL;
}

const struct instance *instances_find_sandbox(struct instances *instances, const char *which,
                                              struct error *error)
{
    const struct instance *instance =
        instances_list(instances, which, error) ? instances_only(instances, which, error) : NULL;

    if (!instance || !instance->facts || instance_is_sandbox(instance))
        return instance;
    error_set(error, "%s was started by `fwctl %s`; this is for a sandbox of `fwctl run`",
              instance->id, instance_is_server(instance) ? "serve" : "up");
    return NULL;
}

const struct instance *instances_fencing(const struct instances *instances, int network,
                                         const char *interface)
{
    struct stat wanted, fenced;

    for (const struct instance *instance = instances->items;
         instance < instances->items + instances->count; instance++) {
        if (fstat(instance->network, &fenced) < 0)
            fenced.st_ino = json_integer_value(json_object_get(instance->facts, "network_inode"));
        if (fstat(network, &wanted) == 0 && wanted.st_ino == fenced.st_ino &&
            strcmp(instance_fact(instance, "interface"), interface) == 0)
            return instance;
    }
    return NULL;
}

/* JSON holds U+FFFD for a byte that is not UTF-8, so such a name cannot be looked up. */
static bool may_name_file(const char *name, const char *path)
{
    return names_same_file(name, path) || (name && strstr(name, "\xef\xbf\xbd"));
}

static bool may_use(const struct instance *instance, const char *path)
{
    const json_t *files = json_object_get(instance->facts, "policy_files");

    for (size_t i = 0; i < json_array_size(files); i++)
        if (may_name_file(json_string_value(json_array_get(files, i)), path))
            return true;
    return !instance->facts || may_name_file(instance_fact(instance, "editable_policy"), path);
}

/* A pipe has no hash, and cannot be read again. */
static bool list_ceilings(const struct instance *instance, struct strings *files)
{
    const json_t *ceilings = json_object_get(instance->facts, "ceilings");

    for (size_t i = 0; files && i < json_array_size(ceilings); i++) {
        const json_t *ceiling = json_array_get(ceilings, i);
        const char *path = json_string_value(json_object_get(ceiling, "path"));

        if (path && json_object_get(ceiling, "sha256") && !strings_contain(files, path) &&
            !strings_add(files, path))
            return false;
    }
    return true;
}

bool instances_reload_users_of(const char *path, const struct control_edit *edit,
                               struct strings *ceilings)
{
    CLEANUP(instances_free) struct instances instances = {0};
    bool have_reloaded = true, is_used = false;
    struct error error;

    if (!instances_list(&instances, NULL, &error)) {
        say("%s", error.message);
        return false;
    }
    for (const struct instance *instance = instances.items;
         instance < instances.items + instances.count; instance++) {
        AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);

        if (!may_use(instance, path))
            continue;
        is_used = true;
        have_reloaded &= list_ceilings(instance, ceilings);
        have_reloaded &=
            instance_tell(&instances, instance, CONTROL_RELOAD,
                          cursor_make(edit, edit ? sizeof(*edit) : 0), &outcome) == CONTROL_DONE;
        say("%s", buffer_string(&outcome));
    }
    if (edit && instances.count > 0 && !is_used)
        say("no live sandbox uses that file; `fwctl status` shows the files that each does");
    return have_reloaded;
}
