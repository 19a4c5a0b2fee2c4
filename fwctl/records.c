#include "fwctl/records.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/account.h"
#include "base/fd.h"

static void add_members(struct buffer *record, struct cursor members)
{
    if (!cursor_at_end(&members))
        json_raw(record, NULL, members);
}

static void add_origin(struct buffer *record)
{
    struct account account;
    struct utsname machine;

    if (!account_by_uid(getuid(), &account))
        snprintf(account.name, sizeof(account.name), "%u", getuid());
    json_string(record, "user", account.name);
    json_number(record, "uid", getuid());
    if (uname(&machine) == 0) {
        json_string(record, "machine", machine.nodename);
        json_string(record, "kernel", machine.release);
    }
}

bool records_build_start(const struct supervisor *supervisor, struct cursor members,
                         struct cursor boundaries, struct buffer *record, struct error *error)
{
    json_string(record, "version", FWCTL_VERSION);
    json_string(record, "placement", supervisor->placement);
    if (supervisor->options->name)
        json_string(record, "name", supervisor->options->name);
    add_origin(record);
    add_members(record, members);
    json_string(record, "policy_hash", supervisor->policy_hash.text);
    json_open_object(record, "boundaries");
    if (!fence_describe(&supervisor->fence, record, error))
        return false;
    add_members(record, boundaries);
    json_close_object(record);
    return gate_process_describe(&supervisor->gate, record, error);
}

void records_add_end(const struct supervisor *supervisor, struct cursor members,
                     struct cursor boundaries, struct buffer *record)
{
    const struct totals *totals = &supervisor->ledger->totals;
    struct error error;

    add_members(record, members);
    json_open_object(record, "totals");
    json_number(record, "queries", totals->queries);
    json_number(record, "connections", totals->connections);
    json_number(record, "denials", totals->denials);
    json_number(record, "bytes_out", totals->bytes_out);
    json_number(record, "bytes_in", totals->bytes_in);
    json_close_object(record);
    json_open_object(record, "boundaries");
    if (!fence_describe(&supervisor->fence, record, &error))
        json_string(record, "error", error.message);
    add_members(record, boundaries);
    json_close_object(record);
}

void records_add_command(struct buffer *record, char *const *command, const char *path)
{
    AUTO_CLOSE int program = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
    struct digest digest;
    struct stat status;

    json_open_array(record, "command");
    for (; *command; command++)
        json_string(record, NULL, *command);
    json_close_array(record);
    if (program >= 0 && fstat(program, &status) == 0 && S_ISREG(status.st_mode) &&
        digest_file(program, &digest))
        json_string(record, "command_hash", digest.text);
}
