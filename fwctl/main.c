#include <fcntl.h>
#include <unistd.h>

#include "base/path.h"
#include "base/proc.h"
#include "fwctl/commands/commands.h"
#include "fwctl/say.h"
#include "fwctl/xdg_open.h"
#include "gate/gate.h"
#include "launcher/signals.h"
#include "launcher/vm/vm.h"
#include "launcher/workload/opener.h"
#include "policies/load/load.h"

static const struct command {
    const char *name;
    int (*run)(const struct options *options);
    unsigned option_groups;
    int usage_status;
    size_t operands_max;
    const char *operands;
    const char *summary;
} commands[] = {
    {"run", command_run, OPTIONS_POLICY | OPTIONS_RECORD | OPTIONS_RUN, EXIT_RUN_FAILED, SIZE_MAX,
     "[--] [COMMAND...]", "run COMMAND, or your shell, in a new sandbox"},
    {"exec", command_exec, OPTIONS_EXEC | OPTIONS_PATHS, EXIT_RUN_FAILED, 1,
     "[SANDBOX] [-- COMMAND...]", "run COMMAND, or a shell, in a live sandbox"},
    {"publish", command_publish, 0, EXIT_USAGE, 2, "[SANDBOX] [HOST_PORT:]PORT",
     "open a live sandbox's port on localhost, and print the host's"},
    {"up", command_up, OPTIONS_POLICY | OPTIONS_RECORD | OPTIONS_TARGET | OPTIONS_UP | OPTIONS_CA,
     EXIT_USAGE, SIZE_MAX, "[-- COMMAND...]",
     "fence this network namespace, another one, or an interface"},
    {"serve", command_serve, OPTIONS_POLICY | OPTIONS_RECORD | OPTIONS_SERVE | OPTIONS_CA,
     EXIT_USAGE, 0, "", "run a shared CONNECT, HTTP and SOCKS5 proxy"},
    {"token", command_token, OPTIONS_TOKEN, EXIT_USAGE, 0, "",
     "print a signed token for a client of `serve`"},
    {"down", command_down, OPTIONS_TARGET, EXIT_USAGE, 1, "[SANDBOX]",
     "end a sandbox or a `serve`; or a fence, and open its network"},
    {"status", command_status, OPTIONS_JSON | OPTIONS_STATUS, EXIT_USAGE, 1, "[SANDBOX]",
     "list what is in force, and the changes that wait"},
    {"reload", command_reload, 0, EXIT_USAGE, 1, "[SANDBOX]", "load a live sandbox's policy again"},
    {"init", command_init, OPTIONS_INIT, EXIT_USAGE, 0, "",
     "write a policy that suits this project"},
    {"import", command_import, OPTIONS_IMPORT, EXIT_USAGE, 1, "FILE",
     "print a policy that means what another tool's file meant"},
    {"allow", command_allow, OPTIONS_EDIT | OPTIONS_ALLOW, EXIT_USAGE, OPERANDS_ANY, "RULE...",
     "add allow rules to a policy; its sandboxes reload"},
    {"deny", command_deny, OPTIONS_EDIT, EXIT_USAGE, OPERANDS_ANY, "RULE...",
     "add deny rules to a policy"},
    {"remove", command_remove, OPTIONS_EDIT, EXIT_USAGE, OPERANDS_ANY, "RULE...",
     "take rules or presets out of a policy"},
    {"trust", command_trust, OPTIONS_TRUST, EXIT_USAGE, 1, "[FILE]",
     "show what a project's policy grants, and accept it"},
    {"check", command_check, OPTIONS_POLICY | OPTIONS_CHECK, EXIT_USAGE, 1, "[FILE]",
     "validate a policy, and warn of what is risky in it"},
    {"explain", command_explain, OPTIONS_POLICY | OPTIONS_EXPLAIN, EXIT_USAGE, 1,
     "HOST[:PORT] | URL", "give the verdict on a host, and the rule behind it"},
    {"presets", command_presets, 0, EXIT_USAGE, 1, "[NAME]", "list the presets, or show one"},
    {"approve", command_approve, OPTIONS_APPROVE, EXIT_USAGE, 1, "[SANDBOX]",
     "answer the questions of a sandbox in ask mode"},
    {"diff", command_diff, OPTIONS_DIFF | OPTIONS_PATHS, EXIT_USAGE, 1, "[SANDBOX] [-- PATH...]",
     "print a patch of the changes that wait"},
    {"apply", command_apply, OPTIONS_APPLY | OPTIONS_PATHS, EXIT_USAGE, 1, "[SANDBOX] [-- PATH...]",
     "write a sandbox's changes to the real files"},
    {"undo", command_undo, OPTIONS_APPLY, EXIT_USAGE, 1, "[SANDBOX]", "take the last apply back"},
    {"discard", command_discard, 0, EXIT_USAGE, 1, "[SANDBOX]", "delete the changes that wait"},
    {"log", command_log, OPTIONS_LOG | OPTIONS_JSON, EXIT_USAGE, 1, "[SANDBOX]",
     "show a sandbox's record"},
    {"learn", command_learn, 0, EXIT_USAGE, 1, "[SANDBOX]",
     "print the smallest policy that would allow a run"},
    {"report", command_report, OPTIONS_KEY | OPTIONS_REPORT, EXIT_USAGE, 1, "[SANDBOX]",
     "print a run's record as a page of HTML"},
    {"verify", command_verify, OPTIONS_KEY, EXIT_USAGE, 1, "[SANDBOX]",
     "check a log's chain and seals"},
    {"prune", command_prune, OPTIONS_PRUNE, EXIT_USAGE, 0, "", "remove the logs of old sandboxes"},
    {"doctor", command_doctor, OPTIONS_POLICY | OPTIONS_DOCTOR | OPTIONS_JSON, EXIT_USAGE, 0, "",
     "try each set-up step, and name what fails"},
};

static void print_help(FILE *out)
{
    fprintf(out, "Usage: fwctl COMMAND [OPTIONS]\n\n"
                 "Bounds the hosts and files that a program can reach, and logs every request.\n\n"
                 "Commands:\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fprintf(out, "\nExample:\n  fwctl run --allow example.com -- curl https://example.com\n\n"
                 "`fwctl COMMAND --help` lists a command's options; `fwctl --version` gives the "
                 "version.\n");
}

static int print_command_help(const struct command *command)
{
    printf("Usage: fwctl %s [OPTIONS] %s\n\n%c%s.\n\nOptions:\n", command->name, command->operands,
           command->summary[0] - 'a' + 'A', command->summary + 1);
    options_print_help(stdout, command->option_groups);
    if (strstr(command->operands, "SANDBOX"))
        printf("\nSANDBOX is a name, an id or a log file.\n");
    return EXIT_SUCCESS;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    return NULL;
}

static int dispatch(const struct command *command, char **arguments)
{
    CLEANUP(options_free) struct options options = {0};
    struct error error;
    int status;

    if (!options_parse(arguments, command->option_groups, command->operands_max, &options,
                       &error)) {
        say("%s; see `fwctl %s --help`", error.message, command->name);
        return command->usage_status;
    }
    if (options.help)
        return print_command_help(command);
    if (options.messages && !say_divert(options.messages, &error))
        return command_fail(command->usage_status, &error);
    status = command->run(&options);
    say_held();
    return status;
}

/*
 * Otherwise the log or a socket would take that number, and be written to as standard error. A
 * write to a closed standard output still fails.
 */
static bool fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDOUT_FILENO ? O_RDONLY : O_RDWR) != fd)
            return false;
    return true;
}

/* No command has succeeded whose output was lost. The cause of an earlier failure is not kept. */
static int finish_output(int status)
{
    if (fflush(stdout) != 0)
        say("cannot write to standard output: %m");
    else if (ferror(stdout))
        say("cannot write to standard output");
    else
        return status;
    return status == EXIT_SUCCESS ? EXIT_FAILURE : status;
}

static int run_command_line(int argc, char **argv)
{
    const struct command *command;

    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("fwctl " FWCTL_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        command = argc > 2 ? find_command(argv[2]) : NULL;
        if (command)
            return print_command_help(command);
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    command = find_command(argv[1]);
    if (!command) {
        say("unknown command \"%s\"; see `fwctl --help`", argv[1]);
        return EXIT_USAGE;
    }
    policy_report_bad_lines(say);
    signals_remember();
    proc_remember_arguments(argc, argv);
    return dispatch(command, argv + 2);
}

int main(int argc, char **argv)
{
    if (argc == 1 && strcmp(argv[0], GATE_NAME) == 0)
        gate_main();
    if (argc > 0 && strcmp(argv[0], VM_INIT_PATH) == 0 && getpid() == 1)
        vm_guest_main(argc, argv);
    if (argc > 1 && strcmp(argv[0], VM_MODPROBE_PATH) == 0)
        _exit(vm_modprobe_main(argv[argc - 1]));
    /* Not exit: a sanitizer's last check needs ptrace, which a sandbox denies. */
    if (argc > 0 && strcmp(path_name(argv[0]), OPENER_NAME) == 0)
        _exit(finish_output(xdg_open_main(argc, argv)));
    return fill_standard_descriptors() ? finish_output(run_command_line(argc, argv)) : EXIT_FAILURE;
}
