/* `fwctl trust`: shows what a policy file grants, and records that content as the user's own. */
#include <unistd.h>

#include "fwctl/commands/commands.h"
#include "fwctl/grants.h"
#include "fwctl/instance.h"
#include "fwctl/layers.h"
#include "fwctl/say.h"
#include "fwctl/trusted.h"

static bool is_confirmed(const struct options *options)
{
    char line[16];

    if (options->force || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return true;
    printf("trust it? [y/N] ");
    fflush(stdout);
    return fgets(line, sizeof(line), stdin) &&
           (strcasecmp(line, "y\n") == 0 || strcasecmp(line, "yes\n") == 0);
}

static int trust(const char *path, const struct options *options)
{
    struct error error;
    const char *flag = options->is_allow_file  ? "allow-file"
                       : options->is_deny_file ? "deny-file"
                                               : NULL;
    struct policy *policy = trusted_load_alone(path, flag, &error);
    bool is_recorded;

    if (!policy)
        return command_fail(EXIT_USAGE, &error);
    grants_print(policy, show, SIZE_MAX);
    error_set(&error, "%s was not trusted", path);
    is_recorded = fflush(stdout) == 0 && !ferror(stdout) && is_confirmed(options) &&
                  trusted_record(policy, policy->readings[0].top, &error);
    policy_free(policy);
    if (!is_recorded)
        return command_fail(EXIT_FAILURE, &error);
    say("trusted %s", path);
    return instances_reload_users_of(path, NULL, NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_trust(const struct options *options)
{
    AUTO_FREE char *found = layers_find_project();
    const char *path = options->operands[0]
                           ?: options->policy_files.count ? options->policy_files.items[0]
                                                          : found;
    struct error error;

    if (options->is_allow_file && options->is_deny_file) {
        say("give --allow-file or --deny-file, not both");
        return EXIT_USAGE;
    }
    if (!path) {
        say("there is no " LAYERS_PROJECT_FILE " here or in a parent; `fwctl init` writes one");
        return EXIT_FAILURE;
    }
    if (!options->revoke)
        return trust(path, options);
    if (access(path, F_OK) < 0 && !trusted_is_recorded(path)) {
        say("there is no %s, and no record of it", path);
        return EXIT_FAILURE;
    }
    if (!trusted_revoke(path, &error))
        return command_fail(EXIT_FAILURE, &error);
    say("%s is no longer trusted; a sandbox that has loaded it keeps it", path);
    return EXIT_SUCCESS;
}
