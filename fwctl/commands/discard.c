/* `fwctl discard`: deletes all that is kept of a sandbox. It needs no room, and no sound base. */
#include "base/quote.h"
#include "fwctl/changes/record.h"
#include "fwctl/changes/select.h"
#include "fwctl/changes/transaction.h"
#include "fwctl/commands/commands.h"

enum {
    NAMED_MAX = 20
};

struct losses {
    struct strings paths, protected;
    struct digest hash;
};

static void losses_free(struct losses *losses)
{
    strings_free(&losses->paths);
    strings_free(&losses->protected);
}

static bool find_losses(struct waiting *waiting, struct losses *losses, struct error *error)
{
    if (!waiting_find(waiting, error))
        return false;
    losses->hash = waiting_hash(waiting);
    for (size_t i = 0; i < waiting->changes.count; i++) {
        const struct change *change = &waiting->changes.items[i];

        if (!strings_add(&losses->paths, change->path) ||
            (change->protected_by && !strings_add(&losses->protected, change->path)))
            return error_no_memory(error);
    }
    return true;
}

static void say_losses(const struct waiting *waiting, const struct losses *losses)
{
    const struct kept *kept = &waiting->kept;

    say("discarded what was kept of sandbox %s%s%s", kept->id ?: path_name(kept->path),
        kept->summary ? ": " : "", kept->summary ?: "");
    for (size_t i = 0; i < MIN(losses->paths.count, NAMED_MAX); i++)
        say("  %s", losses->paths.items[i]);
    if (losses->paths.count > NAMED_MAX)
        say("  and %zu more", losses->paths.count - NAMED_MAX);
    for (size_t i = 0; i < MIN(waiting->commits.lines.count, NAMED_MAX); i++)
        say("  commit %s", waiting->commits.lines.items[i]);
}

int command_discard(const struct options *options)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    CLEANUP(recorder_close) struct recorder recorder = {0};
    CLEANUP(losses_free) struct losses losses = {0};
    struct select_request request = {
        .sandbox = options->operands[0], .will_change = true, .must_be_only = true};
    struct kept *kept = &waiting.kept;
    struct error error;
    bool is_sound = select_sandbox(request, &waiting, &error), could_undo;

    if (!kept->path || kept->folder < 0 || kept->is_live)
        return is_sound ? EXIT_SUCCESS : command_fail(EXIT_FAILURE, &error);
    if (!is_sound || !find_losses(&waiting, &losses, &error))
        say("%s", error.message);
    could_undo = transaction_can_undo(kept);
    if (!transaction_abandon(kept, &error) ||
        (kept->id && !recorder_open(&recorder, kept, RECORD_DISCARD, &error)) ||
        !kept_remove(kept, &error))
        return command_fail(EXIT_FAILURE, &error);
    say_losses(&waiting, &losses);
    if (could_undo)
        say("what was applied stays, and can no longer be undone");
    if (kept->id &&
        !recorder_write(
            &recorder,
            &(struct taken){.changes_hash = losses.hash.text[0] ? losses.hash.text : NULL,
                            .paths = &losses.paths,
                            .protected = &losses.protected},
            &error)) {
        say("the log has no record of that: %s", error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
