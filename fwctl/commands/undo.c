/* `fwctl undo`: takes the last apply of a sandbox back, after which its changes wait again. */
#include "base/fd.h"
#include "fwctl/changes/import.h"
#include "fwctl/changes/select.h"
#include "fwctl/changes/transaction.h"
#include "fwctl/changes/transaction_plan.h"
#include "fwctl/commands/commands.h"

static bool check_refs(const struct journal *journal, struct error *error)
{
    if (import_check_back(journal->kept, buffer_view(&journal->refs), error))
        return true;
    if (!journal->is_forced)
        return error_advise(error, "nothing was written; to undo the rest, add --force");
    say("%s; it stays as it is", error->message);
    return true;
}

int command_undo(const struct options *options)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    CLEANUP(journal_free) struct journal journal = journal_make(&waiting.kept);
    struct select_request request = {
        .sandbox = options->operands[0], .will_change = true, .is_candidate = transaction_can_undo};
    AUTO_CLOSE int lock = -1;
    struct error error;

    if (!select_sandbox(request, &waiting, &error))
        return command_fail(EXIT_FAILURE, &error);
    if (!waiting.kept.path || !transaction_can_undo(&waiting.kept)) {
        say("there is nothing to undo");
        return EXIT_FAILURE;
    }
    lock = transaction_lock(&error);
    if (lock < 0 || !plan_undo(&journal, &error))
        return command_fail(EXIT_FAILURE, &error);
    journal.is_forced = options->force;
    if (!check_refs(&journal, &error) || !transaction_commit(&journal, &waiting, &error))
        return command_fail(EXIT_FAILURE, &error);
    say("took back %s; waiting now: %s", journal_describe(&journal).text,
        waiting.kept.summary ?: "nothing");
    if (transaction_can_undo(&waiting.kept))
        say("to take back the apply before that too: fwctl undo %s", waiting.kept.id);
    return EXIT_SUCCESS;
}
