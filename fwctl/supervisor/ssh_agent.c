/* The supervisor's side of gate/ssh/filter.h. */
#include "fwctl/supervisor/ssh_agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ssh_agent_records.h"
#include "fwctl/supervisor/supervisor.h"
#include "gate/ssh/filter.h"
#include "launcher/launcher.h"

enum {
    KNOWN_HOSTS_MAX = 64 << 20,
    SSH_PORT = 22,
};

struct ssh_agent {
    struct supervisor *supervisor;
    int channel;
    pid_t pid;
    struct event *readable;
    struct sockaddr_un address; /* of the real agent */
    struct error unusable;      /* why there is none; else empty */
    struct ssh_records records;
};

/* ssh's own defaults. */
static const char *const known_hosts_files[] = {"~/.ssh/known_hosts", "~/.ssh/known_hosts2",
                                                "/etc/ssh/ssh_known_hosts",
                                                "/etc/ssh/ssh_known_hosts2"};

/* A file that is left out might have revoked a key, so that stops the start. */
static bool read_known_hosts(const struct launcher *launcher, struct buffer *text,
                             struct error *error)
{
    AUTO_FREE char *home = folder_home();

    for (size_t i = 0; i < ARRAY_SIZE(known_hosts_files); i++) {
        AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);
        AUTO_BUFFER struct buffer content = buffer_make(KNOWN_HOSTS_MAX);

        if (!path_expand(known_hosts_files[i], home, NULL, &path) ||
            (access(buffer_string(&path), F_OK) < 0 && path_is_absent(errno)))
            continue;
        if (launcher_can_write(launcher, buffer_string(&path)))
            return error_set(error,
                             "the sandbox can write %s, so it cannot vouch for ssh.hosts; take it "
                             "out of filesystem.write and the workspace",
                             buffer_string(&path));
        if (!path_read(buffer_string(&path), &content, error))
            return error_wrap(error, "cannot read %s, for ssh.hosts", buffer_string(&path));
        buffer_append_cursor(text, buffer_view(&content));
        buffer_append_u8(text, '\n');
    }
    return !text->failed || error_set(error, "the known_hosts files are too large");
}

static bool find_host_keys(const struct supervisor *supervisor, struct known_hosts *known,
                           struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(KNOWN_HOSTS_MAX);
    const struct strings *hosts = &supervisor->policy->ssh.hosts;

    if (hosts->count > 0 && !read_known_hosts(supervisor->placement.launcher, &text, error))
        return false;
    for (size_t i = 0; i < hosts->count; i++) {
        struct cursor rest = cursor_from_string(hosts->items[i]), name;
        uint64_t port = SSH_PORT;
        struct hostname host;

        if (!cursor_take_field(&rest, ':', &name) || !hostname_parse(name, &host) ||
            (!cursor_at_end(&rest) && !cursor_to_number(rest, 10, UINT16_MAX, &port)))
            return error_set(error, "ssh.hosts: \"%s\" is not HOST or HOST:PORT", hosts->items[i]);
        if (!known_hosts_add(known, buffer_view(&text), i, host.text, (uint16_t)port))
            return error_no_memory(error);
        if (!known_hosts_has(known, i))
            say("known_hosts has no usable key for %s, so no login there will be signed; run `ssh "
                "ssh://%s` outside, check the fingerprint, and start the sandbox again",
                hosts->items[i], hosts->items[i]);
    }
    return true;
}

/* It never waits: an agent whose queue is full has failed. */
static int dial_agent(const struct ssh_agent *agent, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (agent->unusable.message[0]) {
        *error = agent->unusable;
        return -1;
    }
    if (fd >= 0 &&
        connect(fd, (const struct sockaddr *)&agent->address, sizeof(agent->address)) == 0)
        return fd_steal(&fd);
    error_errno(error, "cannot reach yours at %s", agent->address.sun_path);
    error_advise(error, "start it outside, at that path");
    return -1;
}

static bool is_granted(const struct policy *policy, const char *socket)
{
    AUTO_FREE char *home = folder_home();
    struct stat real, granted;

    for (size_t i = 0; i < policy->filesystem.sockets.count && stat(socket, &real) == 0; i++) {
        AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);

        if (path_expand(policy->filesystem.sockets.items[i], home, policy->project, &path) &&
            stat(buffer_string(&path), &granted) == 0 && stat_is_same_file(&real, &granted))
            return true;
    }
    return false;
}

/* A path that the workload can change could lead us to any socket of the user's. */
static void find_agent(struct ssh_agent *agent)
{
    const char *path = getenv("SSH_AUTH_SOCK") ?: "";
    AUTO_CLOSE int trial = -1;
    struct error error;

    agent->address.sun_family = AF_UNIX;
    if (path[0] != '/' || !cursor_to_string(cursor_from_string(path), agent->address.sun_path,
                                            sizeof(agent->address.sun_path)))
        error_set(&agent->unusable, "SSH_AUTH_SOCK names none outside; run `eval $(ssh-agent)` and "
                                    "`ssh-add` there, and start the sandbox again");
    else if (launcher_can_write(agent->supervisor->placement.launcher, path))
        error_set(&agent->unusable,
                  "the sandbox could replace its socket, %s; move that out of filesystem.write "
                  "and the workspace",
                  path);
    trial = dial_agent(agent, &error);
    if (trial < 0)
        say("the ssh agent cannot be used: %s", error.message);
    if (is_granted(agent->supervisor->policy, path))
        say("filesystem.sockets grants the real ssh agent, so the command can go around the limits "
            "of `ssh`; remove that entry");
}

static void end_filter(struct ssh_agent *agent)
{
    if (agent->readable)
        event_free(STEAL(agent->readable));
    fd_close(&agent->channel);
    if (agent->pid > 0 && kill(agent->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(agent->pid, NULL, 0));
    agent->pid = 0;
}

/* It trusts nothing in the message, since the process that wrote it reads hostile input. */
static bool read_use(const struct message *message, struct ssh_use *use)
{
    if (message->type != SSH_FILTER_USE || message->length != sizeof(*use))
        return false;
    memcpy(use, message->data, sizeof(*use));
    use->key.text[sizeof(use->key.text) - 1] = '\0';
    use->host_key.text[sizeof(use->host_key.text) - 1] = '\0';
    use->subject.text[sizeof(use->subject.text) - 1] = '\0';
    return (unsigned)use->action < SSH_ACTIONS && (unsigned)use->fault < SSH_FAULTS;
}

static bool answer_use(struct ssh_agent *agent, const struct ssh_use *use)
{
    struct error error;
    AUTO_CLOSE int real = use->fault ? -1 : dial_agent(agent, &error);
    bool may_go_on = ssh_records_add(&agent->records, agent->supervisor, use,
                                     !use->fault && real < 0 ? error.message : NULL);

    return channel_send(agent->channel, SSH_FILTER_RECORDED, cursor_make(NULL, 0), &real,
                        may_go_on ? 1 : 0);
}

static void on_message(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    CLEANUP(message_close) struct message message = {0};
    struct ssh_agent *agent = context;
    struct ssh_use use;

    if (channel_receive(agent->channel, &message)
            ? read_use(&message, &use) && answer_use(agent, &use)
            : errno == EAGAIN)
        return;
    end_filter(agent);
    say("the ssh agent's filter has stopped, so nothing more is signed; start the sandbox again");
}

static bool start_filter(struct ssh_agent *agent, int listener, const struct ssh_rules *rules,
                         struct error *error)
{
    CLEANUP(message_close) struct message message = {0};
    sigset_t all, before;
    int ends[2];

    if (!channel_open(ends))
        return error_errno(error, "cannot make a socket pair");
    agent->channel = ends[0];
    sigfillset(&all); /* or a signal to the child would wake our loop */
    sigprocmask(SIG_SETMASK, &all, &before);
    agent->pid = fork();
    if (agent->pid == 0)
        _exit(ssh_filter_main(ends[1], listener, rules));
    sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&ends[1]);
    if (agent->pid < 0 || !channel_receive(agent->channel, &message))
        return error_errno(error, "cannot start the ssh agent");
    if (message.type != SSH_FILTER_CONFINED)
        return error_set(error, "cannot start the ssh agent: %s", (const char *)message.data);
    agent->readable =
        event_new(agent->supervisor->base, agent->channel, EV_READ | EV_PERSIST, on_message, agent);
    return (agent->readable && event_add(agent->readable, NULL) == 0 &&
            fd_set_nonblocking(agent->channel)) ||
           error_errno(error, "cannot watch the ssh agent");
}

void *ssh_agent_start(struct supervisor *supervisor, int listener, struct error *error)
{
    struct ssh_rules rules = {.namespaces = &supervisor->policy->ssh.sign};
    struct ssh_agent *agent = calloc(1, sizeof(*agent));

    if (!agent) {
        error_no_memory(error);
        return NULL;
    }
    agent->supervisor = supervisor;
    agent->channel = -1;
    if (find_host_keys(supervisor, &rules.known, error) &&
        start_filter(agent, listener, &rules, error))
        find_agent(agent);
    else
        ssh_agent_stop(STEAL(agent));
    known_hosts_free(&rules.known);
    return agent;
}

void ssh_agent_stop(void *state)
{
    struct ssh_agent *agent = state;

    end_filter(agent);
    ssh_records_write_counts(&agent->records, agent->supervisor);
    free(agent);
}
