/* A real supervisor and its gate, as under `serve`, with no privilege. No request is let out. */
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/supervisor/reloading.h"
#include "gate/gate.h"
#include "tests/unit/support/audit_lines.h"

#define BOTH_DENIED  "network: {deny: [a.example, b.example]}\n"
#define A_DENIED     "network: {deny: [a.example]}\n"
#define SECRET       "secrets: [{env: KEY, file: key, hosts: [c.example]}]\n"
#define ALLOWS_C     "network: {allow: [c.example], deny: [a.example]}\n"
#define ALLOWS_C_TOO "network: {allow: [c.example], deny: [a.example, b.example]}\n"

static const struct row {
    const char *name;
    const char *before, *after;
    const char *key; /* its file's content afterwards */
    const char *outcome;
    const char *record; /* part of the one `policy` record, or NULL if there is none */
    enum control_reply reply;
    bool denies_b; /* by a rule, afterwards */
} rows[] = {
    {"nothing changed", A_DENIED, A_DENIED, "old", "is unchanged", NULL, CONTROL_DONE, false},
    {"a rule is added", A_DENIED, BOTH_DENIED, "old", "reloaded",
     "\"added\":[\"network.deny: b.example\"]", CONTROL_DONE, true},
    {"a rule is removed", BOTH_DENIED, A_DENIED, "old", "reloaded",
     "\"removed\":[\"network.deny: b.example\"]", CONTROL_DONE, false},
    {"a fixed key changed", A_DENIED, A_DENIED "limits: {pids: 9}", "old",
     "apply only when a command starts", NULL, CONTROL_DONE, false},
    {"the file is invalid", BOTH_DENIED, "network: [", "old", "the old policy stays",
     "\"error\":", CONTROL_INVALID, true},
    {"the same key is read again", ALLOWS_C SECRET, ALLOWS_C SECRET, "old",
     "secrets were read again", NULL, CONTROL_DONE, false},
    {"only a key changed", ALLOWS_C SECRET, ALLOWS_C SECRET, "new", "secrets were read again",
     "\"keys_changed\":true", CONTROL_DONE, false},
    {"a rule and a key changed", ALLOWS_C SECRET, ALLOWS_C_TOO SECRET, "new", "reloaded",
     "\"keys_changed\":true", CONTROL_DONE, true},
    {"a bad key holds a good rule back", ALLOWS_C SECRET, ALLOWS_C_TOO SECRET, "", "is empty",
     "\"error\":", CONTROL_FAILED, false},
};

static char folder[32];
static struct supervisor supervisor;
static struct endpoint proxy;
static struct error error;

static void put(const char *name, const char *text)
{
    assert_true(file_replace(name, cursor_from_string(text), 0600, &error));
}

static int start(void **state)
{
    static char *files[] = {(char *)"policy.yaml", NULL};
    const struct row *row = *state;
    struct policy *policy;

    strcpy(folder, "/tmp/fwctl-reload-XXXXXX");
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    setenv("XDG_STATE_HOME", folder, 1);
    setenv("XDG_RUNTIME_DIR", folder, 1);
    put("policy.yaml", row->before);
    put("key", "old");
    proxy = (struct endpoint){ADDRESS_LOOPBACK_V4, 0};
    supervisor = (struct supervisor){
        .config = {.layers.files = {files, 1}, .log = "log", .quiet = true},
        .placement = {.kind = &placements[PLACEMENT_SERVE],
                      .target = "",
                      .network = -1,
                      .resolv_conf = "/dev/null",
                      .gate_uid = GATE_SAME_UID},
    };
    policy = layers_load(supervisor.config.layers, &error);
    if (!policy || !supervisor_open(&supervisor, policy, &error) ||
        !sockets_listen_openly(&supervisor.fence.descriptors, DESCRIPTOR_EXPLICIT, &proxy, false,
                               &error) ||
        !supervisor_start_gate(&supervisor, &error) ||
        !supervisor_serve(&supervisor, BYTES(""), BYTES(""), &error))
        fail_msg("%s", error.message);
    return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

static int finish(UNUSED void **state)
{
    supervisor_free(&supervisor);
    return chdir("/") ?: nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void ask_for_b(void)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&proxy, &address);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char status[sizeof("HTTP/1.1 403")] = "";

    assert_int_equal(connect(fd, &address.any, size), 0);
    assert_true(
        fd_write_all(fd, BYTES("CONNECT b.example:443 HTTP/1.1\r\nHost: b.example\r\n\r\n")));
    assert_true(recv(fd, status, sizeof(status) - 1, MSG_WAITALL) > 0);
    assert_string_equal(status, "HTTP/1.1 403");
}

static void check_reload(void **state)
{
    const struct row *row = *state;
    AUTO_CLOSE int log = open("log", O_RDONLY | O_CLOEXEC);
    size_t lines = audit_lines_check(log);
    pid_t gate = supervisor.gate.pid;
    SCRATCH(outcome);

    put("policy.yaml", row->after);
    put("key", row->key);
    assert_int_equal(reload_policy(&supervisor, "test", NULL, &outcome), row->reply);
    assert_non_null(strstr(buffer_string(&outcome), row->outcome));
    assert_int_equal(audit_lines_check(log), lines + (row->record != NULL));
    assert_true(!row->record || audit_lines_contain(log, row->record));
    assert_int_equal(supervisor.gate.pid, gate);

    ask_for_b();
    supervisor_stop(&supervisor, false);
    assert_int_equal(audit_lines_contain(log, "\"reason\":\"deny-rule\""), row->denies_b);
}

/* The gate is not the one to refuse, so the new policy stands, and the next gate will have it. */
static void a_reload_that_finds_the_gate_dead_is_recorded_once(void **state)
{
    const struct row *row = *state;
    AUTO_CLOSE int log = open("log", O_RDONLY | O_CLOEXEC);
    size_t lines = audit_lines_check(log);
    SCRATCH(outcome);

    assert_int_equal(kill(supervisor.gate.pid, SIGKILL), 0);
    put("policy.yaml", row->after);
    assert_int_equal(reload_policy(&supervisor, "test", NULL, &outcome), CONTROL_DONE);
    assert_int_equal(audit_lines_check(log), lines + 1);
    while (!supervisor.gate.pid)
        assert_int_equal(event_base_loop(supervisor.base, EVLOOP_ONCE), 0);

    ask_for_b();
    supervisor_stop(&supervisor, false);
    assert_true(audit_lines_contain(log, "\"reason\":\"deny-rule\""));
}

int main(UNUSED int argc, char **argv)
{
    struct CMUnitTest tests[1 + ARRAY_SIZE(rows)] = {cmocka_unit_test_prestate_setup_teardown(
        a_reload_that_finds_the_gate_dead_is_recorded_once, start, finish, (void *)&rows[1])};

    if (strcmp(argv[0], GATE_NAME) == 0)
        gate_main();
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        tests[1 + i] =
            (struct CMUnitTest){rows[i].name, check_reload, start, finish, (void *)&rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
