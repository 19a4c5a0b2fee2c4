/*
 * `fwctl down`: ends a sandbox, a server or a fence. A fence's rules are removed here, with the
 * caller's own privilege, and not by the supervisor: a workload that shares its uid could ask that.
 */
#include <linux/capability.h>
#include <sys/file.h>
#include <unistd.h>

#include "audit/chain.h"
#include "base/fd.h"
#include "base/privilege.h"
#include "fwctl/commands/commands.h"
#include "fwctl/firewall/fence.h"
#include "fwctl/firewall/readback.h"
#include "fwctl/instance.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"
#include "fwctl/up/listeners.h"
#include "fwctl/up/target.h"

static bool open_fence(struct fence *fence, UNUSED const void *context, struct error *error)
{
    return fence_open(fence, error);
}

/* `instance` is NULL if its supervisor has gone. Reading the rules shows that we may remove them.
 */
static bool take_down(const struct instances *instances, const struct instance *instance,
                      int network, const char *interface, struct error *error)
{
    AUTO_BUFFER struct buffer reply = buffer_make(sizeof(error->message));
    CLEANUP(fence_close) struct fence fence = fence_make();
    struct table_summary table;

    if (!fence_build_in(&fence, network, open_fence, NULL, error))
        return false;
    if (!readback_table(fence.netfilter, ruleset_table(interface).text, &table, error))
        return error_advise(error, "`down` needs NET_ADMIN, so run it as root");
    if (instance && instance_ask(instances, instance, CONTROL_STOP, &reply) != CONTROL_DONE)
        return error_set(error, "%s", buffer_string(&reply));
    if (!instance && table.rule_count == 0) {
        say("there is no fence to take down%s%s; `fwctl status` lists those that are up",
            interface[0] ? " on " : "", interface);
        return true;
    }
    if (!fence_remove(&fence, interface, error))
        return error_advise(error, "another user's or container's fwctl may be holding this fence");
    say("%s is down; the network is open", instance ? instance->id : "the fence");
    return true;
}

/* The reply is what the supervisor said at its end, or why there was none. */
static bool end_sandbox(const struct instances *instances, const struct instance *instance,
                        int lock, struct error *error)
{
    AUTO_BUFFER struct buffer reply = buffer_make(AUDIT_RECORD_MAX);
    struct cursor said;
    bool is_done;

    flock(lock, LOCK_UN); /* it is for fences */
    is_done = instance_ask(instances, instance, CONTROL_STOP, &reply) == CONTROL_DONE;
    said = buffer_view(&reply);
    if (said.length > 0 && !cursor_skip_suffix(&said, "\n"))
        return error_set(error, "%s", buffer_string(&reply));
    fd_write_all(STDERR_FILENO, buffer_view(&reply));
    if (!is_done)
        return error_set(error, "%s is down, but its log or its changes could not be finished",
                         instance->id);
    say("%s is down", instance->id);
    return true;
}

static bool take_down_instance(const struct instances *instances, const struct instance *instance,
                               struct error *error)
{
    AUTO_BUFFER struct buffer reply = buffer_make(sizeof(error->message));

    if (instance_is_server(instance) || instance_is_split(instance)) {
        if (instance_ask(instances, instance, CONTROL_STOP, &reply) != CONTROL_DONE)
            return error_set(error, "%s", buffer_string(&reply));
        say("%s is down", instance->id);
        return true;
    }
    if (instance->network < 0)
        return error_set(error, "%s does not answer: is it stopped?", instance->id);
    return take_down(instances, instance, instance->network, instance_fact(instance, "interface"),
                     error);
}

/* With no target named and none live, the fence that was left here, if there is just one. */
static bool take_down_remains(const struct instances *instances, int network, struct error *error)
{
    CLEANUP(strings_free) struct strings interfaces = {0};

    if (!fence_list_remains(&interfaces, error))
        return error_advise(error, "nothing of yours is up; for a fence of root's, `down` needs "
                                   "NET_ADMIN, so run it as root");
    if (interfaces.count > 1 && !strings_contain(&interfaces, ""))
        return error_set(error, "%zu interfaces are fenced; name one, as in --interface %s",
                         interfaces.count, interfaces.items[0]);
    return take_down(instances, NULL, network, interfaces.count == 1 ? interfaces.items[0] : "",
                     error);
}

/* Whether rules with no supervisor remain here, which the caller may have meant. */
static bool has_remains(const struct instances *instances, int network)
{
    CLEANUP(strings_free) struct strings interfaces = {0};
    struct error ignored;

    fence_list_remains(&interfaces, &ignored);
    for (size_t i = 0; i < interfaces.count; i++)
        if (!instances_fencing(instances, network, interfaces.items[i]))
            return true;
    return false;
}

/* The one that is named, by itself or by its sandbox; else this project's; else the only thing up.
 */
static const struct listener *choose_listener(const struct listeners *listeners,
                                              const struct instances *instances, const char *which,
                                              int network)
{
    AUTO_FREE char *project = which ? NULL : instances_find_project();
    const struct listener *own = listeners_find(listeners, "workspace", project);

    if (own || (project && instances->count == 0))
        return own;
    if (instances->count == 1 && instance_is_split(instances->items) &&
        (which || listeners->count == 1))
        return listeners_find(listeners, "id", instance_fact(instances->items, "listener"));
    if (instances->count > 0)
        return NULL;
    if (which)
        return listeners_find(listeners, "id", which) ?: listeners_find(listeners, "name", which);
    return listeners->count == 1 && !has_remains(instances, network) ? listeners->items : NULL;
}

static bool end_listener(const struct listener *listener, struct error *error)
{
    if (!listener_stop(listener, error))
        return false;
    say("the listener %s is down; its container has no network", listener_fact(listener, "id"));
    return true;
}

static bool choose_and_take_down(const struct options *options, const struct target *target,
                                 int lock, struct error *error)
{
    CLEANUP(instances_free) struct instances instances = {0};
    CLEANUP(listeners_free) struct listeners listeners = {0};
    const char *which = options->operands[0];
    const struct listener *listener;
    const struct instance *instance, *fence = NULL;
    size_t fences = 0, servers = 0;
    bool has_target = target->is_elsewhere || target->interface[0];

    if (!(has_target ? instances_list : instances_list_meant)(&instances, which, error) ||
        !listeners_list(&listeners, NULL, error))
        return false;
    if (has_target)
        return take_down(&instances,
                         instances_fencing(&instances, target->network, target->interface),
                         target->network, target->interface, error);
    listener = choose_listener(&listeners, &instances, which, target->network);
    if (listener)
        return end_listener(listener, error);
    if (!which && instances.count == 0 && listeners.count > 0 &&
        !has_remains(&instances, target->network))
        return error_set(error, "name the listener to end; `fwctl status` lists them");
    for (instance = instances.items; instance < instances.items + instances.count; instance++) {
        servers += instance_is_server(instance) || instance_is_split(instance);
        if (instance_is_fence(instance)) {
            fences++;
            fence = instance;
        }
    }
    if (!which && fences == 1 && has_remains(&instances, target->network))
        return error_set(error,
                         "%s is up, and another fence's rules remain; name the one to take down, "
                         "which `fwctl status` lists",
                         fence->id);
    if (!which && fences == 1 && servers == 0)
        return take_down_instance(&instances, fence, error);
    if (!which && instances.count == 1 &&
        json_is_true(json_object_get(instances.items[0].facts, "detached")) &&
        !has_remains(&instances, target->network))
        return end_sandbox(&instances, instances.items, lock, error);
    if (!which && fences == 0 && (instances.count == 0 || privilege_has(CAP_NET_ADMIN)) &&
        (servers == 0 || has_remains(&instances, target->network)))
        return take_down_remains(&instances, target->network, error);
    instance = instances_only(&instances, which, error);
    if (instances.count == 0)
        sandbox_log_advise_ended(which, error);
    if (instance && instance_is_sandbox(instance))
        return which ? end_sandbox(&instances, instance, lock, error)
                     : error_set(error, "%s is a sandbox of `fwctl run`; to end it, name it",
                                 instance->id);
    return instance && take_down_instance(&instances, instance, error);
}

int command_down(const struct options *options)
{
    CLEANUP(target_close) struct target target = {.network = -1};
    AUTO_CLOSE int lock = -1;
    struct error error;

    if (!target_check_options(options, &error))
        return command_fail(EXIT_USAGE, &error);
    if (options->operands[0] && (options->pid || options->netns || options->interface)) {
        say("name a fence, or give --pid, --netns or --interface, but not both");
        return EXIT_USAGE;
    }
    if (target_open(&target, options, &error))
        lock = target_lock(&error);
    if (lock >= 0 && choose_and_take_down(options, &target, lock, &error))
        return EXIT_SUCCESS;
    return command_fail(EXIT_FAILURE, &error);
}
