/* How `up` places a fence: in this namespace, in another, or on an interface. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/privilege.h"
#include "fwctl/firewall/docker.h"
#include "fwctl/firewall/interface.h"
#include "fwctl/firewall/links.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/listening.h"
#include "fwctl/up/up.h"
#include "policies/presets/presets.h"

enum {
    DEFAULT_PROXY_PORT = 3128
};

static bool is_shared(const struct target *target)
{
    return !target->is_elsewhere && !target->interface[0];
}

bool up_check_privilege(struct error *error)
{
    if (!privilege_has(CAP_NET_ADMIN))
        return error_set(error, "`up` needs NET_ADMIN: run it as root, and give a container "
                                "--cap-add NET_ADMIN; `fwctl run` needs no privilege");
    return (privilege_has(CAP_SETUID) && privilege_has(CAP_SETGID)) ||
           error_set(error, "`up` needs SETUID and SETGID, to run the gate under a uid of its own; "
                            "give the container --cap-add SETUID --cap-add SETGID");
}

static bool check_gate_uid(const struct up *up, uid_t uid, struct error *error)
{
    struct account account;

    if (uid == getuid() || uid == up->user.account.uid)
        return error_set(error,
                         "uid %u is the gate's, whose traffic is not fenced; use another, or "
                         "give the gate another with --gate-uid",
                         uid);
    if (account_by_uid(uid, &account) &&
        (!up->options->gate_uid ||
         (!strstr(account.shell, "nologin") && !strstr(account.shell, "false"))))
        return error_set(error,
                         "uid %u belongs to %s, whose traffic would not be fenced; give the "
                         "gate a free one with --gate-uid",
                         uid, account.name);
    return true;
}

/* systemd-resolved's own queries would be captured and come back, so the gate asks its servers. */
static const char *choose_resolv_conf(const struct target *target)
{
    static const char usual[] = "/etc/resolv.conf",
                      upstreams[] = "/run/systemd/resolve/resolv.conf";
    static const struct address stub = ADDRESS_V4(127, 0, 0, 53);
    AUTO_BUFFER struct buffer text = buffer_make(RESOLV_CONF_SIZE_MAX);
    struct resolv_conf conf;
    struct error error;

    if (!is_shared(target) || !file_read(AT_FDCWD, usual, &text, &error))
        return usual;
    resolv_conf_parse(buffer_view(&text), &conf);
    return address_equal(&conf.servers[0].address, &stub) && access(upstreams, R_OK) == 0
               ? upstreams
               : usual;
}

/* Each needs a sandbox's init or its view. An agent's preset logs in without its `browser`. */
bool up_check_keys(const struct policy *policy, struct error *error)
{
    const char *key = policy->process.trace          ? "process.trace"
                      : policy_has_ssh_agent(policy) ? "ssh"
                                                     : NULL;

    for (size_t i = 0; !key && i < policy->browser.count; i++)
        if (!preset_has_browser_entry(&policy->sources, policy->browser.items[i]))
            key = "browser";
    return !key || error_set(error, "`up` cannot apply %s; remove it, or use `fwctl run`", key);
}

bool up_place(struct up *up, struct error *error)
{
    const struct options *options = up->options;
    const struct target *target = &up->target;
    uid_t gate_uid = target->is_elsewhere ? GATE_SAME_UID : (uid_t)options->gate_uid ?: DEFAULT_GATE_UID;

    up->supervisor.placement = (struct placement){
        .kind = up->supervisor.placement.kind,
        .target = target->description,
        .interface = target->interface,
        .network = target->network,
        .signature = up->signature.text,
        .resolv_conf = choose_resolv_conf(target),
        .gate_uid = gate_uid,
        .is_detached = !options->foreground && !up->has_command,
        .has_command = up->has_command,
        .has_hazards = is_shared(target) || target->member_pid != 0,
        .hazards = {.pid = target->member_pid,
                    .gate_uid = gate_uid,
                    .user = options->workload ? &up->user.account : NULL,
                    .is_starting = true},
    };
    return (target->is_elsewhere || check_gate_uid(up, gate_uid, error)) &&
           up_open_share(up, error);
}

/* Programs need no explicit proxy, so whoever holds its usual port cannot keep the fence from going
 * up. */
static bool listen_for_proxy(struct fence *fence, const struct endpoint *listen,
                             struct error *error)
{
    struct descriptors *descriptors = &fence->descriptors;
    struct ruleset *ruleset = &fence->ruleset;
    bool is_reachable = ruleset->kind != RULESET_INTERFACE;

    ruleset->proxy_port = listen->port ?: DEFAULT_PROXY_PORT;
    for (size_t i = 0; i < ruleset->proxy_address_count; i++)
        is_reachable |= address_equal(&listen->address, &ruleset->proxy_addresses[i]);
    if (listen->port && !is_reachable)
        return error_set(error, "--listen: guests can reach only an address of %s",
                         ruleset->interface);
    if (listen->port)
        return sockets_listen_at(descriptors, DESCRIPTOR_EXPLICIT, ruleset->interface, listen,
                                 error) ||
               error_advise(error, "choose another place for the explicit proxy with --listen");
    return sockets_listen_or_move(descriptors, DESCRIPTOR_EXPLICIT, ruleset->interface,
                                  &ruleset->proxy_port, error);
}

static bool choose_kind(struct fence *fence, const struct target *target, struct error *error)
{
    CLEANUP(links_free) struct links links = {0};

    if (target->interface[0]) {
        fence->ruleset.kind = RULESET_INTERFACE;
        snprintf(fence->ruleset.interface, sizeof(fence->ruleset.interface), "%s",
                 target->interface);
        return interface_examine(fence->rtnl_fd, &fence->ruleset, error);
    }
    fence->ruleset.kind = target->is_elsewhere ? RULESET_ISLAND : RULESET_SHARED;
    if (!links_list(fence->rtnl_fd, &links, error))
        return false;
    for (const struct link *link = links.items; link < links.items + links.count; link++)
        if (target->is_elsewhere && link_may_lead_out(link))
            fence->ruleset.kind = RULESET_NAMESPACE;
    return true;
}

/* In the target's namespace. It changes nothing there that outlasts our sockets. */
static bool open_sockets(struct fence *fence, const void *context, struct error *error)
{
    const struct up *up = context;

    fence->wants_owner = true;
    fence->ruleset.gate_uid = up->supervisor.placement.gate_uid;
    return fence_open(fence, error) && choose_kind(fence, &up->target, error) &&
           (up->target.interface[0] || links_raise_loopback(fence->rtnl_fd, error)) &&
           listen_for_proxy(fence, &up->listen, error) && fence_listen(fence, error);
}

/* In the shared folder, or beside the control sockets, whose own modes keep others out. */
static bool open_denials_file(struct up *up, struct error *error)
{
    const char *share = up->options->share;
    AUTO_FREE char *runtime = share ? NULL : folder_runtime(error);
    const char *folder = share ?: runtime;
    AUTO_FREE char *path = folder ? folder_join(folder, "denials") : NULL;
    AUTO_CLOSE int fd = -1;

    if (!path)
        return folder ? error_no_memory(error) : false;
    if ((fd = share_open_denials(folder, !!share, error)) < 0)
        return false;
    if (runtime && chmod(runtime, 0711) < 0)
        return error_errno(error, "cannot set the mode of %s", runtime);
    if (up->has_command)
        launcher_set_variable(up->launcher, "FWCTL_DENIALS", path);
    return descriptors_add(&up->supervisor.fence.descriptors, DESCRIPTOR_DENIALS, fd_steal(&fd),
                           error);
}

static void publish_proxy(struct up *up)
{
    const struct ruleset *ruleset = &up->supervisor.fence.ruleset;
    struct placement *placement = &up->supervisor.placement;
    struct endpoint proxy = {ADDRESS_LOOPBACK_V4, ruleset->proxy_port};

    if (up->listen.port)
        proxy = up->listen;
    else if (ruleset->kind == RULESET_INTERFACE)
        proxy.address = ruleset->proxy_addresses[0];
    snprintf(placement->proxy_url, sizeof(placement->proxy_url), "http://%s",
             endpoint_format(&proxy).text);
    if (!up->listen.port && proxy.port != DEFAULT_PROXY_PORT)
        say("port %d is taken, so the explicit proxy is at %s", DEFAULT_PROXY_PORT,
            placement->proxy_url);
    if (up->has_command)
        launcher_set_variable(up->launcher, "FWCTL_PROXY", placement->proxy_url);
}

bool up_build_fence(struct up *up, struct error *error)
{
    struct supervisor *supervisor = &up->supervisor;
    struct fence *fence = &supervisor->fence;
    struct cursor resolv_conf = buffer_view(&supervisor->host.facts[HOST_RESOLV_CONF].content);

    if (!fence_build_in(fence, up->target.network, open_sockets, up, error) ||
        !listening_open_metrics(supervisor, error))
        return false;
    if (fence->bridge_fault.message[0])
        say("%s, so containers on the bridges here get no network; rename it, or give each bridge "
            "`fwctl up --interface`",
            fence->bridge_fault.message);
    publish_proxy(up);
    supervisor->placement.hazards.is_island = fence->ruleset.kind == RULESET_ISLAND;
    if ((is_shared(&up->target) || up->options->share) && !open_denials_file(up, error))
        return false;
    if (is_shared(&up->target) &&
        !docker_find_servers(fence, resolv_conf, &supervisor->placement.resolver, error))
        return false;
    if (!fence_load(fence, supervisor->policy, error))
        return error->code == EPERM
                   ? error_advise(
                         error,
                         "another fwctl may be holding this fence; `fwctl down` there ends it")
                   : false;
    return fence->ruleset.kind != RULESET_ISLAND ||
           links_wire_loopback(fence->rtnl_fd, false, error);
}
