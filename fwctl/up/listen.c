/*
 * `fwctl up --accept` and `up --devcontainer`: the listener. It never accepts, and so handles
 * nothing of the workload's. When somebody is waiting and no sandbox is live, it forks a
 * supervisor.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/tree.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/detach.h"
#include "fwctl/supervisor/signal_loop.h"
#include "fwctl/up/listeners.h"
#include "fwctl/up/split.h"
#include "fwctl/up/target.h"
#include "policies/load/load.h"

enum {
    EXIT_INVALID = 2,
    BACKLOG = 16,
    POLL_MS = 250,
    REST_MS = 20,      /* between two supervisors */
    RETURN_TURNS = 40, /* of POLL_MS, for a container to find a new listener */
};

struct daemon {
    struct split *split;
    int socket, record;
    struct stat bound;
    pid_t supervisor;
    bool is_ending;
    bool is_fresh_start_due;
};

static void split_free(struct split *split)
{
    free(split->socket);
    free(split->project);
    free(split->mounted);
    free(split->exported);
    free(split->ca_store);
    free(split->record);
    free(split->refusal);
}

static char *runtime_file(const char *folder, const char *id, const char *suffix)
{
    char *path;

    return asprintf(&path, "%s/%s%s", folder, id, suffix) < 0 ? NULL : path;
}

/* Whoever mounts a project with a policy in it mounts that policy too. */
static bool open_plain(struct split *split, const struct policy *policy, struct error *error)
{
    const char *given = split->options->accept, *name = path_name(given);
    AUTO_FREE char *folder = name > given ? strndup(given, (size_t)(name - given)) : strdup(".");
    AUTO_FREE char *real = folder ? realpath(folder, NULL) : NULL;

    if (!real) {
        error_errno(error, "cannot find the folder of %s", given);
        return false;
    }
    split->socket = folder_join(real, name);
    if (split->socket && (!policy->project || (split->mounted = strdup(policy->project))))
        return true;
    error_no_memory(error);
    return false;
}

static bool find_paths(struct split *split, const struct policy *policy, struct error *error)
{
    AUTO_FREE char *runtime = folder_runtime(error);

    if (!runtime)
        return false;
    split->project = getcwd(NULL, 0);
    if (!split->project)
        return error_errno(error, "cannot find the working directory");
    if (split->options->accept ? !open_plain(split, policy, error)
                               : !devcontainer_open(split, error))
        return false;
    memcpy(split->id, digest_bytes(cursor_from_string(split->socket)).text, LISTENER_ID_LENGTH);
    split->record = runtime_file(runtime, split->id, LISTENER_SUFFIX);
    split->refusal = runtime_file(runtime, split->id, REFUSAL_SUFFIX);
    return (split->record && split->refusal) || error_no_memory(error);
}

/* In a child, since the vault takes the secrets out of the environment, and each sandbox needs
 * them there. False once it has said why. */
static bool rehearse(const struct split *split, struct policy *policy)
{
    struct supervisor supervisor = {.policy = policy};
    struct error error;
    pid_t child = fork();
    int status;

    if (child < 0)
        say("cannot fork: %m");
    if (child != 0)
        return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) > 0 && status == 0;
    if (!split_prepare(split, &supervisor, policy, &error) ||
        (split->exported && !devcontainer_export(split, &supervisor.vault, policy, true, &error))) {
        say("%s", error.message);
        _exit(EXIT_FAILURE);
    }
    policy->publish.count = 0; /* unlike the other keys that wait for a start, it applies here */
    supervisor_say_scope(&supervisor);
    _exit(EXIT_SUCCESS);
}

static void add_file(struct buffer *text, const char *path)
{
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct digest digest;

    buffer_printf(text, "%s\n", fd >= 0 && digest_file(fd, &digest) ? digest.text : "");
}

static void add_variable(struct buffer *text, const char *name)
{
    const char *value = getenv(name);

    if (value)
        buffer_printf(text, "%s=%s\n", name, digest_bytes(cursor_from_string(value)).text);
}

/* All that a live sandbox could not take up by a reload. */
static bool sign(const struct split *split, const struct policy *policy, struct digest *signature,
                 struct error *error)
{
    static const char *const variables[] = {
        "XDG_CONFIG_HOME", "XDG_STATE_HOME", "https_proxy", "HTTPS_PROXY", "http_proxy",
        "HTTP_PROXY",      "all_proxy",      "ALL_PROXY",   "no_proxy",    "NO_PROXY"};
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);

    if (!file_read(AT_FDCWD, "/proc/self/cmdline", &text, error))
        return false;
    buffer_consume(&text, strlen(buffer_string(&text))); /* the name that we were called by */
    buffer_printf(&text, "%s\n%s\n", split->project, mode_name(policy->mode));
    buffer_append(&text, policy->publish.items,
                  policy->publish.count * sizeof(*policy->publish.items));
    add_file(&text, "/proc/self/exe");
    add_file(&text, split->options->ca_cert ?: split->ca_store);
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        add_variable(&text, variables[i]);
    for (size_t i = 0; i < policy->secrets.count; i++)
        add_variable(&text, policy->secrets.items[i].env);
    *signature = digest_bytes(buffer_view(&text));
    return !text.failed || error_no_memory(error);
}

/* A socket that nobody listens at is what a killed listener left. */
static bool clear_place(const struct split *split, int folder, struct error *error)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct stat status;

    if (lstat(split->socket, &status) < 0)
        return true;
    if (!split->exported &&
        (!S_ISSOCK(status.st_mode) ||
         channel_attach(probe, folder, path_name(split->socket), connect) || errno != ECONNREFUSED))
        return error_set(error, "%s is in use; give --accept another path", split->socket);
    return unlink(split->socket) == 0 || error_errno(error, "cannot remove %s", split->socket);
}

/* A dev container's root may be any uid of the host. Other users cannot reach its folder. */
static bool open_socket(struct daemon *daemon, struct error *error)
{
    const struct split *split = daemon->split;
    AUTO_CLOSE int folder = -1;
    char parent[PATH_MAX];
    mode_t mask;
    bool is_bound;

    path_parent(split->socket, parent);
    folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!clear_place(split, folder, error))
        return false;
    daemon->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    mask = umask(split->exported ? 0111 : 0177);
    is_bound = channel_attach(daemon->socket, folder, path_name(split->socket), bind);
    umask(mask);
    return (is_bound && listen(daemon->socket, BACKLOG) == 0 &&
            lstat(split->socket, &daemon->bound) == 0) ||
           error_errno(error, "cannot listen at %s", split->socket);
}

static bool open_record(struct daemon *daemon, const struct digest *signature, struct error *error)
{
    AUTO_BUFFER struct buffer facts = buffer_make(AUDIT_RECORD_MAX);
    const struct split *split = daemon->split;

    json_open_object(&facts, NULL);
    json_add_string(&facts, "id", split->id);
    json_add_string(&facts, "name", split->options->name ?: "");
    json_add_string(&facts, "socket", split->socket);
    json_add_string(&facts, "workspace", split->exported ? split->project : "");
    json_add_string(&facts, "signature", signature->text);
    json_close_object(&facts);
    unlink(split->refusal);
    daemon->record = open(split->record, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return (daemon->record >= 0 && !facts.failed &&
            fd_write_all(daemon->record, buffer_view(&facts)) &&
            fcntl(daemon->record, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) ||
           error_errno(error, "cannot write %s", split->record);
}

static bool leads_to(const char *path, const struct stat *file)
{
    struct stat status;

    return stat(path, &status) == 0 ? stat_is_same_file(&status, file) : !path_is_absent(errno);
}

/* A logout takes the record away, and with it the means to find this listener. */
static bool is_wanted(const struct daemon *daemon)
{
    const struct split *split = daemon->split;
    struct stat record, here;

    return fstat(daemon->record, &record) == 0 && leads_to(split->record, &record) &&
           leads_to(split->socket, &daemon->bound) && stat(".", &here) == 0 &&
           leads_to(split->project, &here);
}

static void start_supervisor(struct daemon *daemon, int signals)
{
    pid_t listener = getpid();
    sigset_t none;

    if (daemon->is_fresh_start_due)
        daemon->split->history->has_spent = daemon->is_fresh_start_due = false;
    daemon->supervisor = MAX(fork(), 0);
    if (getpid() == listener)
        return;
    close(signals);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != listener)
        _exit(EXIT_FAILURE);
    split_accept(daemon->split, daemon->socket);
}

/* SIGUSR1 is the user's word that the next sandbox starts afresh. */
static void on_signal(struct daemon *daemon, const struct signalfd_siginfo *info)
{
    struct history *history = daemon->split->history;

    if (info->ssi_signo == SIGCHLD) {
        if (daemon->supervisor && waitpid(daemon->supervisor, NULL, WNOHANG) > 0) {
            daemon->supervisor = 0;
            history->is_serving = false;
            poll(NULL, 0, REST_MS);
        }
    } else if (info->ssi_signo == SIGUSR1) {
        daemon->is_fresh_start_due = true;
        if (!history->is_serving)
            history->count = 0;
    } else if (info->ssi_signo == SIGHUP && info->ssi_code != SI_KERNEL) {
        if (history->is_serving)
            kill(daemon->supervisor, SIGHUP);
    } else {
        daemon->is_ending = true;
    }
}

static void loop(struct daemon *daemon, int signals)
{
    while (!daemon->is_ending && is_wanted(daemon)) {
        struct pollfd waits[] = {
            {.fd = signals, .events = POLLIN},
            {.fd = daemon->supervisor ? -1 : daemon->socket, .events = POLLIN}};
        struct signalfd_siginfo info;

        poll(waits, ARRAY_SIZE(waits), POLL_MS);
        if (read(signals, &info, sizeof(info)) == sizeof(info))
            on_signal(daemon, &info);
        else if (waits[1].revents)
            start_supervisor(daemon, signals);
    }
    if (daemon->supervisor && kill(daemon->supervisor, SIGTERM) == 0 &&
        kill(daemon->supervisor, SIGCONT) == 0)
        TEMP_FAILURE_RETRY(waitpid(daemon->supervisor, NULL, 0));
}

/* The socket is left for the exit to close; see struct inside. */
static void leave(const struct daemon *daemon)
{
    const struct split *split = daemon->split;
    char folder[PATH_MAX];
    struct stat record;

    if (leads_to(split->socket, &daemon->bound))
        unlink(split->socket);
    if (fstat(daemon->record, &record) == 0 && leads_to(split->record, &record)) {
        unlink(split->refusal);
        unlink(split->record);
    }
    if (split->exported && access(split->project, F_OK) < 0 && errno == ENOENT) {
        path_parent(split->exported, folder);
        tree_remove(AT_FDCWD, folder, NULL, &(struct error){0});
    }
}

static void say_listening(const struct split *split, const char *how)
{
    if (!split->options->quiet)
        say("the listener %s is up%s: it fences %s %s", split->id, how,
            split->exported ? "the dev container of" : "the container that connects to",
            split->exported ? split->project : split->socket);
}

/* `ready` is for detach_finish, or -1. */
static bool listen_for_good(struct split *split, const struct digest *signature, int lock,
                            int ready, struct error *error)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
    struct daemon daemon = {.split = split};
    AUTO_CLOSE int signals = -1;
    sigset_t handled;

    sigemptyset(&handled);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sigaddset(&handled, numbers[i]);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    signals = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
    split->history = mmap(NULL, sizeof(*split->history), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (signals < 0 || split->history == MAP_FAILED)
        return error_errno(error, "cannot start the listener");
    if (!open_socket(&daemon, error) || !open_record(&daemon, signature, error))
        return false;
    flock(lock, LOCK_UN);
    say_listening(split, "");
    if (ready >= 0)
        detach_finish(ready);
    loop(&daemon, signals);
    leave(&daemon);
    return true;
}

/* Whether it has a live sandbox. With `outcome`, that is asked to reload, and must. */
static bool find_sandbox(const struct split *split, struct buffer *outcome, bool *has_failed)
{
    CLEANUP(instances_free) struct instances instances = {0};

    instances_list(&instances, NULL, &(struct error){0});
    for (size_t i = 0; i < instances.count; i++) {
        if (strcmp(instance_fact(&instances.items[i], "listener"), split->id) != 0)
            continue;
        if (outcome)
            *has_failed = instance_ask(&instances, &instances.items[i], CONTROL_RELOAD, outcome);
        return true;
    }
    return false;
}

static bool reuse(const struct split *split, const struct listener *listener, struct error *error)
{
    AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);
    bool has_failed = false;

    if (listener->pid <= 0 || kill(listener->pid, SIGUSR1) < 0)
        return error_set(error, "cannot signal the listener %s; end it with `fwctl down`",
                         split->id);
    say_listening(split, " already");
    if (find_sandbox(split, &outcome, &has_failed) && !has_failed && !split->options->quiet)
        say("%s", buffer_string(&outcome));
    return !has_failed || error_set(error, "%s", buffer_string(&outcome));
}

static void await_return(const struct split *split)
{
    for (int turn = 0; turn < RETURN_TURNS; turn++) {
        if (find_sandbox(split, NULL, NULL))
            return;
        poll(NULL, 0, POLL_MS);
    }
    say("the running container has not connected again, so its network is closed; restart it");
}

/* Leaves in `*status` what has been said already. */
static bool bring_up(struct split *split, struct policy *policy, int *status, struct error *error)
{
    CLEANUP(listeners_free) struct listeners listeners = {0};
    AUTO_CLOSE int lock = target_lock(error);
    const struct listener *old;
    struct digest signature;
    bool had_sandbox = false;
    int ready = -1;

    if (lock < 0 || !find_paths(split, policy, error))
        return false;
    if (!rehearse(split, policy)) {
        *status = EXIT_FAILURE;
        return true;
    }
    if (!sign(split, policy, &signature, error) || !listeners_list(&listeners, NULL, error))
        return false;
    old = listeners_find(&listeners, "name", split->options->name);
    if (old && strcmp(listener_fact(old, "id"), split->id) != 0)
        return error_set(error, "the listener %s has the name %s already", listener_fact(old, "id"),
                         split->options->name);
    old = listeners_find(&listeners, "id", split->id);
    if (old && !split->options->foreground &&
        strcmp(listener_fact(old, "signature"), signature.text) == 0)
        return reuse(split, old, error);
    if (old) {
        say("replacing the listener %s, since the program, its options or its secrets differ",
            split->id);
        had_sandbox = find_sandbox(split, NULL, NULL);
        if (!listener_stop(old, error))
            return false;
    }
    if (split->options->foreground || (ready = detach_begin(status)) >= 0)
        return listen_for_good(split, &signature, lock, ready, error);
    if (had_sandbox && *status == EXIT_SUCCESS)
        await_return(split);
    return true;
}

int split_listen(const struct options *options)
{
    CLEANUP(split_free) struct split split = {.options = options};
    struct policy *policy = layers_load_or_say(options_layers(options));
    int status = policy ? EXIT_SUCCESS : EXIT_INVALID;
    struct error error;

    if (policy && !bring_up(&split, policy, &status, &error)) {
        say("%s", error.message);
        status = EXIT_FAILURE;
    }
    policy_free(policy);
    return status;
}
