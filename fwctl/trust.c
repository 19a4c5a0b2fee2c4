/* `fwctl trust`: shows what a policy file grants, and records that content as the user's own. */
#include "fwctl/commands.h"
#include "fwctl/grants.h"
#include "fwctl/layers.h"
#include "fwctl/live.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"

static int trust(const char *path, bool is_allow_file)
{
    struct error error;
    struct policy *policy = trusted_load_alone(path, is_allow_file, &error);
    bool is_recorded;

    if (!policy) {
        say("%s", error.message);
        return EXIT_USAGE;
    }
    grants_print(policy, show, SIZE_MAX);
    fflush(stdout);
    is_recorded = trusted_record(policy, policy->readings[0].top, &error);
    policy_free(policy);
    if (!is_recorded) {
        say("%s", error.message);
        return EXIT_FAILURE;
    }
    say("trusted %s; `fwctl trust --revoke` takes that back", path);
    return lives_reload_users_of(path) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_trust(const struct options *options)
{
    AUTO_FREE char *found = layers_find_project();
    const char *path = options->operands[0]
                           ?: options->policy_files.count ? options->policy_files.items[0]
                                                          : found;
    struct error error;

    if (!path) {
        say("there is no " LAYERS_PROJECT_FILE " here or in a parent; `fwctl init` writes one");
        return EXIT_FAILURE;
    }
    if (!options->revoke)
        return trust(path, options->is_allow_file);
    if (!trusted_revoke(path, &error)) {
        say("%s", error.message);
        return EXIT_FAILURE;
    }
    say("%s is no longer trusted", path);
    return EXIT_SUCCESS;
}
