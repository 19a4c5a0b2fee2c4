/* This program links the gate's library and what that links, so it also shows that those suffice.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "gate/gate.h"
#include "tests/unit/support/bytes.h"

static void a_gate_says_why_it_cannot_be_set_up_and_exits(UNUSED void **state)
{
    static const struct gate_setup setup;
    static const struct {
        enum gate_message type;
        size_t length, fd_count;
        const char *words;
    } cases[] = {
        {GATE_CONFIGURE, sizeof(setup), 2, "no set-up"},
        {GATE_SETUP, sizeof(setup) - 1, 2, "no set-up"},
        {GATE_SETUP, sizeof(setup), 1, "no set-up"},
        {GATE_SETUP, sizeof(setup), 2, "cannot map its state"}, /* which is a socket here */
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct message answer;
        int ends[2], status;
        pid_t gate;

        assert_true(channel_open(ends));
        assert_true(channel_send(ends[0], cases[i].type, cursor_make(&setup, cases[i].length), ends,
                                 cases[i].fd_count));
        gate = fork();
        if (gate == 0) {
            dup2(ends[1], GATE_CHANNEL);
            gate_main();
        }
        assert_int_equal(waitpid(gate, &status, 0), gate);
        assert_int_equal(status, W_EXITCODE(EXIT_FAILURE, 0));
        assert_true(channel_receive(ends[0], &answer));
        assert_int_equal(answer.type, GATE_FAILED);
        assert_non_null(strstr((const char *)answer.data, cases[i].words));
        close(ends[0]);
        close(ends[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gate_says_why_it_cannot_be_set_up_and_exits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
