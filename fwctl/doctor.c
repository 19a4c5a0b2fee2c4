/* `fwctl doctor`: says what would undo a fence here. */
#include "fwctl/commands.h"
#include "fwctl/hazards_private.h"
#include "fwctl/say.h"

int command_doctor(const struct options *options);

int command_doctor(UNUSED const struct options *options)
{
    CLEANUP(strings_free) struct strings lines = {0};
    struct hazard_scope scope = {.gate_uid = DEFAULT_GATE_UID};

    hazards_recognise_fence(&scope);
    if (!hazards_find(&scope, NULL, &lines)) {
        say("out of memory");
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < lines.count; i++)
        printf("FAIL  hazard: %s\n", lines.items[i]);
    return lines.count ? EXIT_FAILURE : EXIT_SUCCESS;
}
