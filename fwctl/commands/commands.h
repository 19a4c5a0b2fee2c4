/* Each command is one file. It returns the status to exit with. */
#pragma once

#include "fwctl/options/options.h"
#include "fwctl/say.h"

enum {
    EXIT_USAGE = 2,
    EXIT_DENIED = 123,
    EXIT_RUN_FAILED = 125, /* `run` keeps the low numbers for the workload */
};

/* Says what went wrong, and returns `status`. */
static inline int command_fail(int status, const struct error *error)
{
    say("%s", error->message);
    return status;
}

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

int command_allow(const struct options *options);
int command_apply(const struct options *options);
int command_approve(const struct options *options);
int command_check(const struct options *options);
int command_deny(const struct options *options);
int command_diff(const struct options *options);
int command_discard(const struct options *options);
int command_doctor(const struct options *options);
int command_down(const struct options *options);
int command_exec(const struct options *options);
int command_explain(const struct options *options);
int command_import(const struct options *options);
int command_init(const struct options *options);
int command_learn(const struct options *options);
int command_log(const struct options *options);
int command_presets(const struct options *options);
int command_prune(const struct options *options);
int command_publish(const struct options *options);
int command_reload(const struct options *options);
int command_remove(const struct options *options);
int command_report(const struct options *options);
int command_run(const struct options *options);
int command_serve(const struct options *options);
int command_status(const struct options *options);
int command_token(const struct options *options);
int command_trust(const struct options *options);
int command_undo(const struct options *options);
int command_up(const struct options *options);
int command_verify(const struct options *options);

/*
 * All that `fwctl allow --policy FILE RULE` does: it edits the file, renews trust, reloads the
 * sandboxes that use it, and says how that went. It follows no link out of the file's folder.
 */
bool edit_allow(const char *policy_file, const char *rule);
