/* `fwctl reload`: has a live sandbox load its policy again. */
#include "audit/chain.h"
#include "fwctl/commands/commands.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"

int command_reload(const struct options *options)
{
    AUTO_BUFFER struct buffer outcome = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(lives_free) struct lives lives = {0};
    const char *which = options->operands[0];
    const struct live *live;
    enum control_reply reply;
    struct error error;

    if (!lives_list(&lives, which, &error) || !(live = lives_only(&lives, which, &error))) {
        say("%s", error.message);
        return EXIT_FAILURE;
    }
    reply = live_ask(&lives, live, CONTROL_RELOAD, &outcome);
    say("%s", buffer_string(&outcome));
    return (int)reply;
}
