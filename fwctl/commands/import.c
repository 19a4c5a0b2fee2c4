/* fwctl import: prints a policy that means what another tool's file meant. */
#include "fwctl/commands/commands.h"
#include "fwctl/editing/imports.h"
#include "policies/load/load.h"

int command_import(const struct options *options)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    const char *path = options->operands[0];
    AUTO_IMPORT struct imported import = {0};
    struct policy *policy;
    struct error error;

    if (!path) {
        say("name the file to import, or - for standard input");
        return EXIT_USAGE;
    }
    if (options->sense && strcmp(options->sense, "allow") != 0 &&
        strcmp(options->sense, "deny") != 0) {
        say("--as \"%s\": give allow or deny", options->sense);
        return EXIT_USAGE;
    }
    if (options->sense)
        import.sense = strcmp(options->sense, "allow") == 0 ? IMPORT_ALLOWS : IMPORT_DENIES;
    if (!imports_read(path, options->format, &import, &error))
        return command_fail(EXIT_USAGE, &error);
    import_write(&import, path, &text);
    error_no_memory(&error);
    policy = text.failed ? NULL : policy_parse(buffer_view(&text), &error);
    if (!policy) {
        error_wrap(&error, "%s makes no valid policy", path);
        return command_fail(EXIT_FAILURE, &error);
    }
    policy_free(policy);
    fputs(buffer_string(&text), stdout);
    return EXIT_SUCCESS;
}
