/* `fwctl serve`: the gate alone, as a proxy that clients are set up to use. It fences nothing. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/privilege.h"
#include "base/units.h"
#include "fwctl/commands/commands.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ca_export.h"
#include "fwctl/supervisor/listening.h"
#include "fwctl/supervisor/signal_loop.h"
#include "policies/address_class.h"

enum {
    USUAL_PORT = 3128,
    DRAIN_DELAY_MS = 2000, /* for whoever polls /readyz to notice */
    DRAIN_TIMEOUT_MS = 30000,
    ID_MAP_SIZE_MAX = 64 << 10,
};

struct serve {
    const struct options *options;
    struct supervisor supervisor;
    struct endpoint listen;
    uint64_t drain_delay;
    uint64_t drain_timeout;
    struct event *deadline;
};

static bool read_time(const char *flag, const char *text, uint64_t *milliseconds,
                      struct error *error)
{
    return !text || duration_parse(cursor_from_string(text), milliseconds) ||
           error_set(error, "%s \"%s\": give a time, such as 5s or 2m", flag, text);
}

static bool check_access(const struct serve *serve, struct error *error)
{
    const struct options *options = serve->options;

    if (options->token_keys.count > 0)
        return !options->allow_anonymous ||
               error_set(error, "with --token-key every client needs a token, so it cannot go "
                                "with --allow-anonymous");
    return options->allow_anonymous ||
           address_classify(&serve->listen.address) == ADDRESS_LOOPBACK ||
           error_set(error,
                     "anyone who can reach %s could use this proxy; give --token-key PUBLIC.pem, "
                     "listen on 127.0.0.1, or say --allow-anonymous",
                     options->listen);
}

static bool check_options(struct serve *serve, struct error *error)
{
    const struct options *options = serve->options;
    struct cursor listen = cursor_from_string(options->listen ?: "");

    if (!options->listen)
        return error_set(error, "say where to listen, as in --listen 127.0.0.1:%d", USUAL_PORT);
    if (!options->tls_cert != !options->tls_key)
        return error_set(error, "--tls-cert and --tls-key go together; give both, or neither");
    if (options->metrics && strcmp(options->metrics, options->listen) == 0 &&
        !cursor_skip_suffix(&listen, ":0"))
        return error_set(error, "--listen and --metrics are both %s; give each a port of its own",
                         options->listen);
    serve->drain_delay = options->metrics ? DRAIN_DELAY_MS : 0;
    serve->drain_timeout = DRAIN_TIMEOUT_MS;
    return listening_parse("--listen", options->listen, USUAL_PORT, &serve->listen, error) &&
           check_access(serve, error) &&
           read_time("--drain-delay", options->drain_delay, &serve->drain_delay, error) &&
           read_time("--drain-timeout", options->drain_timeout, &serve->drain_timeout, error) &&
           supervisor_check_config(&serve->supervisor.config, error);
}

static bool take_number(struct cursor *text, uint64_t *number)
{
    struct cursor word;

    return cursor_take_word(text, &word) && cursor_to_number(word, 10, UINT32_MAX, number);
}

static bool is_mapped(const char *path, uint64_t id)
{
    AUTO_BUFFER struct buffer content = buffer_make(ID_MAP_SIZE_MAX);
    uint64_t first, outside, count;
    struct error error;
    struct cursor map;

    if (!file_read(AT_FDCWD, path, &content, &error))
        return true; /* a kernel without user namespaces */
    map = buffer_view(&content);
    while (take_number(&map, &first) && take_number(&map, &outside) && take_number(&map, &count))
        if (id >= first && id - first < count)
            return true;
    return false;
}

/* Not that of `up`, whose rules would let this gate's clients out. */
enum {
    SERVE_GATE_UID = DEFAULT_GATE_UID + 1
};

/* A container's root may lack the capabilities, or any other uid. */
static uid_t choose_gate_uid(const struct options *options)
{
    if (options->gate_uid)
        return (uid_t)options->gate_uid;
    return geteuid() == 0 && privilege_has(CAP_SETUID) && privilege_has(CAP_SETGID) &&
                   is_mapped("/proc/self/uid_map", SERVE_GATE_UID) &&
                   is_mapped("/proc/self/gid_map", SERVE_GATE_UID)
               ? SERVE_GATE_UID
               : GATE_SAME_UID;
}

/* It binds and does not listen, so it can take no client. */
static bool is_taken(struct endpoint endpoint)
{
    union socket_address local;
    socklen_t size = endpoint_to_socket(&endpoint, &local);
    AUTO_CLOSE int fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    return fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(fd, &local.any, size) < 0 && errno == EADDRINUSE;
}

static bool open_listener(struct serve *serve, struct error *error)
{
    struct supervisor *supervisor = &serve->supervisor;
    struct placement *placement = &supervisor->placement;

    if (is_taken(serve->listen))
        say("%s is in use; if that is another replica, clients are spread over both, so it must "
            "have the same policy and keys",
            endpoint_format(&serve->listen).text);
    if (!sockets_listen_openly(&supervisor->fence.descriptors, DESCRIPTOR_EXPLICIT, &serve->listen,
                               true, error))
        return error_advise(error, error->code == EADDRINUSE
                                       ? "only replicas under one uid can share a port, so choose "
                                         "another with --listen"
                                       : "choose another place with --listen");
    snprintf(placement->proxy_url, sizeof(placement->proxy_url), "%s://%s",
             serve->options->tls_cert ? "https" : "http", endpoint_format(&serve->listen).text);
    return true;
}

static bool start(struct supervisor *supervisor, struct error *error)
{
    AUTO_BUFFER struct buffer members = buffer_make(AUDIT_RECORD_MAX);
    bool needs_tokens = supervisor->config.keys.token_keys.count > 0;

    json_add_string(&members, "listen", supervisor->placement.proxy_url);
    json_add_bool(&members, "anonymous", !needs_tokens);
    if (members.failed)
        return error_no_memory(error);
    if (!supervisor_start_gate(supervisor, error) || !ca_export_publish(supervisor, error) ||
        !supervisor_serve(supervisor, buffer_view(&members), cursor_make(NULL, 0), error))
        return false;
    supervisor_say_scope(supervisor);
    if (!needs_tokens && supervisor->policy->role_count > 0)
        say("without --token-key no client has a role, so the policy's roles allow nothing");
    if (!needs_tokens && supervisor->policy->revoked.count > 0)
        say("without --token-key no client has a name, so `revoked` refuses nobody");
    say("%s is listening on %s, for %s; the log is %s", supervisor->id,
        supervisor->placement.proxy_url, needs_tokens ? "clients with a token" : "any client",
        supervisor->log.path ?: "on standard output");
    return true;
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short events, void *context)
{
    struct supervisor *supervisor = context;

    say("--drain-timeout has passed, so the connections that are left are cut");
    event_base_loopbreak(supervisor->base);
}

static void on_signal(void *context, const struct signalfd_siginfo *info)
{
    struct serve *serve = context;
    struct supervisor *supervisor = &serve->supervisor;
    struct timeval limit =
        clock_interval(serve->drain_delay + GATE_HANDSHAKE_WAIT_MS + serve->drain_timeout);

    if (!signal_asks_to_end(info->ssi_signo))
        return;
    if (supervisor->is_draining || info->ssi_signo == SIGQUIT ||
        evtimer_add(serve->deadline, &limit) < 0) {
        event_base_loopbreak(supervisor->base);
        return;
    }
    supervisor_drain(supervisor, serve->drain_delay);
    say("draining; a second signal ends it at once");
}

static bool finish(struct supervisor *supervisor, struct error *error)
{
    bool has_failed = supervisor->is_draining && supervisor->gate_death.message[0];
    const char *members = has_failed ? "\"exit_code\":1" : "\"exit_code\":0";

    supervisor_stop(supervisor, false);
    denial_report_summary(supervisor);
    return supervisor_record_end(supervisor, cursor_from_string(members), cursor_make(NULL, 0),
                                 error) &&
           (!has_failed || error_set(error, "the gate died before it had drained"));
}

/* Takes `policy`. */
static bool supervise(struct serve *serve, struct policy *policy, struct error *error)
{
    struct supervisor *supervisor = &serve->supervisor;

    signal_loop_block();
    supervisor->placement = (struct placement){
        .kind = &placements[PLACEMENT_SERVE],
        .target = supervisor->placement.proxy_url,
        .network = -1,
        .resolv_conf = "/etc/resolv.conf",
        .gate_uid = choose_gate_uid(serve->options),
    };
    if (!supervisor_open(supervisor, policy, error))
        return false;
    serve->deadline = evtimer_new(supervisor->base, on_deadline, supervisor);
    /* The shared port comes last: from then on, clients are sent here. */
    return (serve->deadline || error_no_memory(error)) &&
           listening_open_metrics(supervisor, error) && open_listener(serve, error) &&
           start(supervisor, error) &&
           signal_loop_run(supervisor,
                           (struct signal_handlers){.on_signal = on_signal, .context = serve},
                           error) &&
           finish(supervisor, error);
}

int command_serve(const struct options *options)
{
    struct serve serve = {.options = options, .supervisor.config = options_supervisor(options)};
    struct policy *policy;
    struct error error;
    bool ok;

    if (!check_options(&serve, &error)) {
        say("%s", error.message);
        return EXIT_USAGE;
    }
    policy = layers_load_or_say(options_layers(options));
    if (!policy)
        return EXIT_USAGE;
    ok = supervise(&serve, policy, &error);
    if (!ok)
        supervisor_say_failure(&error);
    free_event(&serve.deadline);
    supervisor_free(&serve.supervisor);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
