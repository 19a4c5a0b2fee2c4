/* `fwctl verify`: whether a log can be relied on, and what it says was in force. */
#include <inttypes.h>

#include "fwctl/commands/commands.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"

static void print_boundary(const struct boundary *boundary)
{
    show("  %-13s %s%s%s", boundary->name, boundary_state_name(boundary->state),
         boundary->in_force[0] ? ": " : "", boundary->in_force);
    if (boundary->changes[0])
        show("  %-13s at the end: %s", "", boundary->changes);
}

static void print_statement(const struct statement *statement)
{
    static const char *const uses[USE_KINDS] = {
        [USE_PUSH] = "pushes", [USE_SSH] = "ssh agent", [USE_BROWSER] = "browser"};
    const char *name = statement->name;
    const char *mode = statement->mode[0] ? statement->mode : "not recorded";

    putchar('\n');
    show("%s%s%s%s: %s%s%s", statement->id, name[0] ? " (" : "", name, name[0] ? ")" : "",
         statement->started[0] ? statement->placement : "its start is not in the log",
         statement->command[0] ? " " : "",
         statement->is_idle ? ", with no command of its own" : statement->command);
    if (statement->started[0])
        show("  %-13s %s", "started", statement->started);
    if (statement->exit_code >= 0)
        show("  %-13s %s, with status %d", "ended", statement->ended, statement->exit_code);
    else if (statement->ended[0])
        show("  %-13s %s", "ended", statement->ended);
    if (statement->started[0]) {
        if (statement->policy_changes == 0)
            show("  %-13s hash %.12s throughout; mode %s", "policy", statement->policy_hash, mode);
        else
            show("  %-13s hash %.12s, and %.12s after %" PRIu64 " change%s; mode %s at the start",
                 "policy", statement->policy_hash, statement->last_policy_hash,
                 statement->policy_changes, plural(statement->policy_changes), mode);
        if (statement->ceiling_hash[0])
            show("  %-13s hash %.12s %s", "ceiling", statement->ceiling_hash,
                 statement->has_ceiling_changed ? "at the start; it changed" : "throughout");
        if (statement->guest[0])
            show("  %-13s hash %.12s; %s", "guest", statement->kernel_hash, statement->guest);
        for (size_t i = 0; i < BOUNDARY_KINDS; i++)
            print_boundary(&statement->boundaries[i]);
    }
    if (statement->execs > 0)
        show("  %-13s %" PRIu64 " command%s, which `fwctl log` shows", "exec", statement->execs,
             plural(statement->execs));
    for (size_t i = 0; i < USE_KINDS; i++)
        if (statement->uses[i].allowed || statement->uses[i].denied)
            show("  %-13s %" PRIu64 " allowed, %" PRIu64 " denied", uses[i],
                 statement->uses[i].allowed, statement->uses[i].denied);
    if (statement->published[0])
        show("  %-13s %s", "published", statement->published);
    if (statement->is_review)
        show("  %-13s %s", "workspace", "under review: the command wrote to a copy of it");
    if (statement->has_more_notes)
        show("  %-13s %s", "changes", "only the latest lines follow; `fwctl log` has them all");
    for (size_t i = 0; i < statement->note_count; i++)
        show("  %-13s %s", statement->notes[i].label, statement->notes[i].text);
    for (size_t i = 0; i < statement->warnings.count; i++)
        show("  %-13s %s", "warning", statement->warnings.items[i]);
}

/* Any other fault of the log's would have been the first reason, or a worse outcome. */
static bool only_lacks_end(const struct verifier *verifier)
{
    return verifier->outcome == VERIFY_INCOMPLETE && verifier->statement_count == 1 &&
           strstr(verifier->problem.message, "has no `end`");
}

static void print_result(const struct verifier *verifier, bool is_live)
{
    const char *outcome = verify_outcome_name(verifier->outcome);

    if (verifier->outcome == VERIFY_WHOLE)
        show("%s: %" PRIu64 " records in %" PRIu64 " file%s, with %" PRIu64 " seal%s by key %s",
             outcome, verifier->records - verifier->unsealed, verifier->files,
             plural(verifier->files), verifier->seals, plural(verifier->seals), verifier->key->id);
    else
        show("%s: %s", outcome, verifier->problem.message);
    if (verifier->outcome >= VERIFY_UNTRUSTED || verifier->statement_count == 0)
        return;
    if (is_live && only_lacks_end(verifier))
        show("%s is still running. So far the chain holds, and a valid seal covers %" PRIu64
             " of its %" PRIu64 " records; the log is complete once the sandbox has ended.",
             verifier->statements[0]->id, verifier->records - verifier->unsealed,
             verifier->records);
    if (verifier->outcome != VERIFY_WHOLE)
        show("What follows is the log's own word, and is not proven.");
    else if (verifier->unsealed > 0)
        show("No seal covers the log's last %" PRIu64 " records, which are another sandbox's.",
             verifier->unsealed);
    if (verifier->sandboxes > verifier->statement_count)
        show("These are the latest %zu of its %" PRIu64 " sandboxes.", verifier->statement_count,
             verifier->sandboxes);
    for (size_t i = 0; i < verifier->statement_count; i++)
        print_statement(verifier->statements[i]);
}

int command_verify(const struct options *options)
{
    CLEANUP(log_check_free) struct log_check check = {0};
    CLEANUP(sandbox_log_free) struct sandbox_log log = {0};
    struct error error;

    if (!sandbox_log_find(options->operands[0], &log, &error) ||
        !sandbox_log_verify(&log, options->key, &check, NULL, NULL, &error))
        return command_fail(EXIT_FAILURE, &error);
    print_result(&check.verifier, log.is_live);
    return check.verifier.outcome == VERIFY_WHOLE ? EXIT_SUCCESS : EXIT_FAILURE;
}
