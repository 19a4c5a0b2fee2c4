/* `fwctl approve`: answers a sandbox in ask mode, from outside the workload's terminal. */
#include <termios.h>
#include <unistd.h>

#include "audit/chain.h"
#include "enforce/approvals.h"
#include "fwctl/commands/commands.h"
#include "fwctl/instance.h"
#include "fwctl/say.h"

enum {
    POLL_MICROSECONDS = 200000
};

struct conversation {
    const struct instances *instances;
    const struct instance *instance;
};

static bool parse_subject(struct cursor text, struct approval *approval)
{
    struct cursor host;

    *approval = (struct approval){0};
    return host_port_split(text, &host, &approval->port) && host_parse(host, &approval->host);
}

static bool send_answer(const struct conversation *conversation, struct approval answer,
                        enum approval_state state)
{
    AUTO_BUFFER struct buffer reply = buffer_make(AUDIT_RECORD_MAX);
    bool is_taken;

    answer.state = state;
    is_taken = instance_tell(conversation->instances, conversation->instance, CONTROL_ANSWER,
                             cursor_make(&answer, sizeof(answer)), &reply) == CONTROL_DONE;
    say("%s", buffer_string(&reply));
    return is_taken;
}

static bool answer_always(const struct conversation *conversation, const struct approval *question)
{
    bool is_usual = !question->host.is_address && (question->port == 443 || question->port == 80);

    return send_answer(conversation, *question, APPROVAL_YES) &&
           edit_allow(instance_fact(conversation->instance, "editable_policy"),
                      host_format(&question->host, is_usual ? 0 : question->port).text);
}

/* Whole words only: "reject" and "abort" begin as two kinds of yes do. */
static const struct choice {
    const char *words[3];
    enum approval_state state;
    bool is_lasting;
} choices[] = {
    {{"o", "once"}, APPROVAL_ONCE, false},
    {{"r", "run", "this run"}, APPROVAL_YES, false},
    {{"a", "always"}, APPROVAL_YES, true},
    {{"n", "no"}, APPROVAL_NO, false},
};

static const struct choice *find_choice(const char *line)
{
    for (const struct choice *choice = choices; choice < choices + ARRAY_SIZE(choices); choice++)
        for (size_t i = 0; i < ARRAY_SIZE(choice->words) && choice->words[i]; i++)
            if (cursor_equals_caseless(cursor_trim(cursor_from_string(line)), choice->words[i]))
                return choice;
    return NULL;
}

/*
 * NULL at the end of the input. Keys that were typed before the question was shown cannot have been
 * meant for it, since the workload picks the host. A script's answers, from a pipe, are all kept.
 */
static const struct choice *prompt(const struct approval *question)
{
    const struct choice *choice = NULL;
    AUTO_FREE char *line = NULL;
    size_t size = 0;

    while (!choice) {
        tcflush(STDIN_FILENO, TCIFLUSH);
        printf("allow %s? [o]nce, this [r]un, [a]lways, [n]o: ",
               host_format(&question->host, question->port).text);
        fflush(stdout);
        if (getline(&line, &size, stdin) < 0)
            return NULL;
        choice = find_choice(line);
    }
    return choice;
}

/* False if an answer was not taken, or the sandbox stopped answering. */
static bool converse(const struct conversation *conversation)
{
    bool is_done = true;

    setvbuf(stdin, NULL, _IONBF, 0); /* or keys could wait there, out of tcflush's reach */
    say("waiting for questions from %s; Ctrl-C leaves them unanswered", conversation->instance->id);
    for (;;) {
        AUTO_BUFFER struct buffer questions = buffer_make(AUDIT_RECORD_MAX);
        const struct choice *choice;
        struct approval question;
        struct cursor rest, first;

        if (instance_ask(conversation->instances, conversation->instance, CONTROL_QUESTIONS,
                         &questions) != CONTROL_DONE) {
            if (!instance_has_ended(conversation->instances, conversation->instance)) {
                say("%s", buffer_string(&questions));
                return false;
            }
            say("%s has ended", conversation->instance->id);
            return is_done;
        }
        rest = buffer_view(&questions);
        if (!cursor_take_until(&rest, '\n', &first) || !parse_subject(first, &question))
            usleep(POLL_MICROSECONDS);
        else if (!(choice = prompt(&question)))
            return is_done;
        else if (choice->is_lasting)
            is_done &= answer_always(conversation, &question);
        else
            is_done &= send_answer(conversation, question, choice->state);
    }
}

/* With no conversation, it only checks them. */
static bool answer_each(const struct conversation *conversation, const struct strings *subjects,
                        enum approval_state state)
{
    struct approval answer;

    for (size_t i = 0; i < subjects->count; i++) {
        if (!parse_subject(cursor_from_string(subjects->items[i]), &answer)) {
            say("\"%s\" is not a host; write one such as example.com or example.com:22",
                subjects->items[i]);
            return false;
        }
        if (conversation && !send_answer(conversation, answer, state))
            return false;
    }
    return true;
}

int command_approve(const struct options *options)
{
    CLEANUP(instances_free) struct instances instances = {0};
    struct conversation conversation = {.instances = &instances};
    const char *which = options->operands[0];
    struct error error;

    if (!answer_each(NULL, &options->yes, APPROVAL_YES) ||
        !answer_each(NULL, &options->no, APPROVAL_NO))
        return EXIT_USAGE;
    if (!instances_list_meant(&instances, which, &error) ||
        !(conversation.instance = instances_only(&instances, which, &error))) {
        if (which && strchr(which, '.'))
            error_advise(&error, "to approve a host, write --yes %s", which);
        return command_fail(EXIT_FAILURE, &error);
    }
    if (strcmp(instance_fact(conversation.instance, "mode"), "ask") != 0) {
        say("%s is not in ask mode; start it with --mode ask, or use `fwctl allow`",
            conversation.instance->id);
        return EXIT_FAILURE;
    }
    if (options->yes.count + options->no.count == 0)
        return converse(&conversation) ? EXIT_SUCCESS : EXIT_FAILURE;
    return answer_each(&conversation, &options->yes, APPROVAL_YES) &&
                   answer_each(&conversation, &options->no, APPROVAL_NO)
               ? EXIT_SUCCESS
               : EXIT_FAILURE;
}
