/* `fwctl reload`: has a live sandbox load its policy again. */
#include "audit/chain.h"
#include "fwctl/commands/commands.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"

int command_reload(const struct options *options)
{
    AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(instances_free) struct instances instances = {0};
    const char *which = options->operands[0];
    const struct instance *instance;
    enum control_reply reply;
    struct error error;

    if (!instances_list_meant(&instances, which, &error) ||
        !(instance = instances_only(&instances, which, &error)))
        return command_fail(EXIT_FAILURE, &error);
    reply = instance_ask(&instances, instance, CONTROL_RELOAD, &outcome);
    say("%s", buffer_string(&outcome));
    return (int)reply;
}
