/* `fwctl publish`: opens a port of a live sandbox on the host's loopback. */
#include "fwctl/commands/commands.h"
#include "fwctl/instance.h"
#include "fwctl/logs/sandbox_log.h"

int command_publish(const struct options *options)
{
    AUTO_BUFFER struct buffer reply = buffer_make(sizeof(struct error));
    CLEANUP(instances_free) struct instances instances = {0};
    char **operands = options->operands;
    const char *which = operands[0] && operands[1] ? *operands++ : NULL;
    const struct instance *instance;
    struct error error;

    if (!operands[0]) {
        say("name a port: fwctl publish SANDBOX [HOST_PORT:]PORT");
        return EXIT_USAGE;
    }
    if (!port_mapping_parse(cursor_from_string(operands[0]), &(struct port_mapping){0}, &error))
        return command_fail(EXIT_USAGE, &error);
    instance = instances_find_sandbox(&instances, which, &error);
    if (instances.count == 0)
        sandbox_log_advise_ended(which, &error);
    if (!instance && instances.count == 1 && instance_fact(&instances.items[0], "listener")[0])
        error_set(&error,
                  "`fwctl publish` cannot add a port to %s, whose gate is on the host; add it to "
                  "network.publish in the policy, and restart the container",
                  instances.items[0].id);
    if (!instance)
        return command_fail(EXIT_FAILURE, &error);
    if (instance_tell(&instances, instance, CONTROL_PUBLISH, cursor_from_string(operands[0]),
                      &reply) != CONTROL_DONE) {
        say("%s", buffer_string(&reply));
        return EXIT_FAILURE;
    }
    show("%s", buffer_string(&reply));
    return EXIT_SUCCESS;
}
