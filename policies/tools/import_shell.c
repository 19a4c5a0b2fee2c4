/*
 * init-firewall.sh and its forks. Nothing is run: the script is cut into simple commands, and the
 * words that reach `ipset add` or an iptables ACCEPT are followed back through loops, functions and
 * variables. Any other host that it names is noted, since it may as well be one that must fail.
 */
#include <stdio.h>

#include "base/quote.h"
#include "policies/tools/import_private.h"

#define KEYWORDS  "if|then|elif|else|fi|while|until|do|done|esac|{|}|!"
#define PREFIXES  "sudo|local|declare|typeset|readonly|export|command"
#define RESOLVERS "dig|getent|host|nslookup|drill"
#define PRINTERS  "echo|printf|cat"
#define FIREWALLS "iptables|ip6tables|iptables-legacy|iptables-nft"
#define DENIALS   "block|black|deny|denied|drop|forbid"

enum {
    SCRIPT_MAX = 256 << 10,
    COMMANDS_MAX = 5000,
    DEPTH_MAX = 32,
};

struct command {
    struct strings words; /* with no quotes; a substitution is replaced by what it may print */
    unsigned line;
    bool is_conditional, is_in_block, is_followed;
    bool grants, denies; /* it, or the loop or function that it opens */
    char ports[64];      /* on which, with commas; empty for any */
    size_t end;          /* the command that closes it */
};

struct script {
    struct importer *importer;
    struct command *commands;
    size_t count;
    struct cursor rest;
    unsigned line;
    const char *set_ports; /* on which the ipset is accepted */
    bool failed;
};

static void script_free(struct script *script)
{
    for (size_t i = 0; i < script->count; i++)
        strings_free(&script->commands[i].words);
    free(script->commands);
}

static struct cursor word_at(const struct command *command, size_t index)
{
    return cursor_from_string(index < command->words.count ? command->words.items[index] : "");
}

static bool is(const struct command *command, const char *names)
{
    return importer_is_among(word_at(command, 0), names);
}

static bool is_in_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_';
}

/* Cutting the script into commands */

static bool take(struct script *script, uint8_t *byte)
{
    if (script->failed || !cursor_take_u8(&script->rest, byte))
        return false;
    script->line += *byte == '\n';
    return true;
}

static void end_command(struct script *script, struct command *command, struct buffer *output)
{
    struct command *slot = NULL;

    if (command->words.count == 0)
        return;
    if (output && is(command, RESOLVERS "|" PRINTERS)) {
        for (size_t i = 1; i < command->words.count; i++)
            if (!strchr("@>%", command->words.items[i][0]))
                buffer_printf(output, " %s", command->words.items[i]);
        command->is_followed = true;
    }
    if (script->count < COMMANDS_MAX && (slot = ARRAY_PUSH(script->commands, script->count)))
        *slot = *command;
    else
        strings_free(&command->words);
    script->failed |= !slot;
    *command = (struct command){0};
}

static void end_word(struct script *script, struct command *command, struct buffer *word)
{
    struct cursor text = buffer_view(word);
    bool is_first = command->words.count == 0;

    script->failed |= word->failed;
    if (text.length == 0)
        return;
    if (!is_first || !(importer_is_among(text, PREFIXES) || text.data[0] == '-' ||
                       strncmp(buffer_string(word), "IFS=", 4) == 0))
        script->failed |= !strings_add_text(&command->words, text);
    buffer_truncate(word, 0);
    if (is_first && is(command, KEYWORDS) && !is(command, "done"))
        end_command(script, command, NULL);
}

static void cut(struct script *script, uint8_t closer, struct buffer *output, unsigned depth);

/* Takes what `byte` starts, if that is an escape or a substitution; or else the byte itself. */
static void take_part(struct script *script, uint8_t byte, struct buffer *word, unsigned depth)
{
    if (byte == '\\') {
        if (take(script, &byte) && byte != '\n')
            buffer_append_u8(word, byte == 'n' ? ' ' : byte);
    } else if (byte == '`' ||
               ((byte == '$' || byte == '<') && cursor_skip_prefix(&script->rest, "("))) {
        cut(script, byte == '`' ? '`' : ')', word, depth + 1);
    } else if (byte == '$' && cursor_skip_prefix(&script->rest, "{")) {
        /* ${NAME[@]} becomes $NAME, and ${NAME:-DEFAULT} both of them. */
        struct cursor name = cursor_take_while(&script->rest, is_in_name);
        bool has_default =
            cursor_skip_prefix(&script->rest, ":-") || cursor_skip_prefix(&script->rest, ":=");

        buffer_printf(word, "$%.*s%s", CURSOR_PRINT(name), has_default ? " " : "");
        for (unsigned open = 1; take(script, &byte) && (open += (byte == '{') - (byte == '}'));)
            if (has_default && !strchr("\"{}", byte))
                buffer_append_u8(word, byte);
    } else {
        buffer_append_u8(word, byte);
    }
}

/* Its lines become one word. The rest of the line that opens it is left out. */
static void take_here_document(struct script *script, struct buffer *word)
{
    struct cursor line, tag;

    if (!cursor_take_field(&script->rest, '\n', &line))
        return;
    while (line.length > 0 && !is_in_name(line.data[0]))
        cursor_skip(&line, 1);
    tag = cursor_take_while(&line, is_in_name);
    for (script->line++; cursor_take_field(&script->rest, '\n', &line); script->line++) {
        struct cursor code = line;

        if (cursor_same(cursor_trim(line), tag))
            break;
        cursor_take_until(&line, '#', &code);
        buffer_printf(word, " %.*s", CURSOR_PRINT(code));
    }
    script->line++;
}

static bool is_not_newline(uint8_t byte)
{
    return byte != '\n';
}

static void cut(struct script *script, uint8_t closer, struct buffer *output, unsigned depth)
{
    AUTO_BUFFER struct buffer word = buffer_make(SCRIPT_MAX);
    struct command command = {0};
    bool is_array = false;
    uint8_t byte;

    script->failed |= depth > DEPTH_MAX;
    while (take(script, &byte) && (byte != closer || is_array)) {
        struct cursor so_far = buffer_view(&word);

        if (command.words.count == 0 && so_far.length == 0)
            command.line = script->line;
        if (byte == '#' && so_far.length == 0) {
            cursor_take_while(&script->rest, is_not_newline);
        } else if (byte == '\'') {
            while (take(script, &byte) && byte != '\'')
                buffer_append_u8(&word, byte);
        } else if (byte == '"') {
            while (take(script, &byte) && byte != '"')
                take_part(script, byte, &word, depth);
        } else if (byte == '(' && cursor_skip_suffix(&so_far, "=")) {
            end_word(script, &command, &word);
            is_array = true;
        } else if (byte == '(' && cursor_skip_prefix(&script->rest, ")")) {
            end_word(script, &command, &word);
            script->failed |= !strings_add(&command.words, "()");
            end_command(script, &command, NULL);
        } else if (byte == '<' && cursor_skip_prefix(&script->rest, "<<")) {
            end_word(script, &command, &word);
        } else if (byte == '<' && cursor_skip_prefix(&script->rest, "<")) {
            end_word(script, &command, &word);
            take_here_document(script, &word);
            end_word(script, &command, &word);
            end_command(script, &command, output);
        } else if (byte_is_blank(byte) || strchr(";|&()", byte)) {
            bool opens_function = is(&command, "function") && cursor_equals(so_far, "{");

            if (opens_function)
                end_command(script, &command, NULL);
            end_word(script, &command, &word);
            is_array &= byte != ')';
            if (!is_array && byte != ' ' && byte != '\t')
                end_command(script, &command, output);
            if (byte == '(')
                cut(script, ')', NULL, depth + 1);
        } else {
            take_part(script, byte, &word, depth);
        }
    }
    end_word(script, &command, &word);
    end_command(script, &command, output);
}

/* Finding what grants */

/* The word after one of `flags`, or NULL. */
static const char *option(const struct command *command, const char *flags)
{
    for (size_t i = 1; i + 1 < command->words.count; i++)
        if (importer_is_among(word_at(command, i), flags))
            return command->words.items[i + 1];
    return NULL;
}

static bool has_option(const struct command *command, const char *flags, const char *values)
{
    const char *value = option(command, flags);

    return value && importer_is_among(cursor_from_string(value), values);
}

static bool is_output_rule(const struct command *command)
{
    return (is(command, FIREWALLS) || importer_mentions(word_at(command, 0), "$ipt")) &&
           option(command, "-A|-I") && !has_option(command, "-t", "nat|mangle|raw") &&
           !has_option(command, "-A|-I", "INPUT|FORWARD") && !has_option(command, "-o", "lo") &&
           !has_option(command, "--dport", "53");
}

static const char *rule_port_list(const struct command *command)
{
    return option(command, "--dport|--dports|--destination-port");
}

/* Empty unless it starts the definition of a function. */
static struct cursor function_name(const struct command *command)
{
    if (is(command, "function"))
        return word_at(command, 1);
    return cursor_equals(word_at(command, 1), "()") ? word_at(command, 0) : cursor_make(NULL, 0);
}

/* Adds what a command does to `block`. A port that does not fit is left out. */
static void merge(struct command *block, bool grants, bool denies, const char *ports)
{
    size_t length = strlen(block->ports);
    bool is_first = !block->grants && !block->denies;

    if (!grants && !denies)
        return;
    if (!ports || !ports[0])
        block->ports[0] = '\0';
    else if (is_first && strlen(ports) + 1 >= sizeof(block->ports))
        strcpy(block->ports, "many");
    else if ((is_first || length > 0) && length + strlen(ports) + 1 < sizeof(block->ports))
        snprintf(block->ports + length, sizeof(block->ports) - length, "%s%s", length ? "," : "",
                 ports);
    block->grants |= grants;
    block->denies |= denies;
}

static void classify(struct script *script, struct command *command)
{
    const char *set = is(command, "ipset") ? option(command, "add|-A") : NULL;

    if (set || (is(command, "nft") && option(command, "element"))) {
        bool denies =
            importer_mentions(set ? cursor_from_string(set) : word_at(command, 5), DENIALS);

        merge(command, !denies, denies, denies ? NULL : script->set_ports);
    } else if (is_output_rule(command) && option(command, "-d|--destination")) {
        if (!option(command, "!") && !has_option(command, "-p", "udp|icmp"))
            merge(command, has_option(command, "-j", "ACCEPT"),
                  has_option(command, "-j", "DROP|REJECT"), rule_port_list(command));
    } else if (function_name(command).length == 0) {
        for (const struct command *it = script->commands; it < script->commands + script->count;
             it++)
            if (it->end && cursor_same(function_name(it), word_at(command, 0)))
                merge(command, it->grants, it->denies, it->ports);
    }
}

/* Passes what each command does up to the loops and functions around it. */
static void mark_blocks(struct script *script)
{
    struct command *open[DEPTH_MAX];
    size_t depth = 0, conditions = 0;

    for (size_t i = 0; i < script->count; i++) {
        struct command *command = &script->commands[i];

        conditions += is(command, "if|case");
        conditions -= conditions > 0 && is(command, "fi|esac");
        command->is_conditional = conditions > 0;
        command->is_in_block = depth > 0;
        if (is(command, "for|while|until|{") && depth < DEPTH_MAX) {
            bool is_body = i > 0 && is(command, "{") && function_name(command - 1).length > 0;

            open[depth++] = is_body ? command - 1 : command;
        } else if (is(command, "done|}") && depth > 0) {
            open[--depth]->end = i;
        } else {
            classify(script, command);
            for (size_t j = 0; j < depth; j++)
                merge(open[j], command->grants, command->denies, command->ports);
        }
    }
}

/* Following words back to hosts */

static bool is_in_token(uint8_t byte)
{
    return !byte_is_blank(byte) && !strchr(",=<{}", byte);
}

static bool take_token(struct cursor *text, struct cursor *token)
{
    do
        *token = cursor_take_while(text, is_in_token);
    while (token->length == 0 && cursor_skip(text, 1));
    return token->length > 0;
}

static bool is_file(struct cursor token)
{
    return cursor_skip_suffix(&token, ".txt") || cursor_skip_suffix(&token, ".conf") ||
           cursor_skip_suffix(&token, ".list") || cursor_skip_suffix(&token, ".json") ||
           cursor_skip_suffix(&token, ".log");
}

static bool is_host(struct cursor token)
{
    struct cursor host;
    struct hostname name;
    struct prefix prefix;
    uint16_t port;

    if (!cursor_skip_prefix(&token, "https://") && !cursor_skip_prefix(&token, "http://"))
        cursor_skip_prefix(&token, "*.");
    return !is_file(token) && host_port_split(token, &host, &port) &&
           (prefix_parse(host, &prefix) ||
            (hostname_parse(host, &name) && strchr(name.text, '.') && name.text[0] != '-'));
}

static bool assigns(const struct command *command, struct cursor name)
{
    struct cursor first = word_at(command, 0);

    if (is(command, "mapfile|readarray|read")) {
        for (size_t i = 1; i < command->words.count; i++)
            if (cursor_same(word_at(command, i), name))
                return true;
        return false;
    }
    if (!cursor_same(cursor_take_while(&first, is_in_name), name))
        return false;
    cursor_skip_prefix(&first, "+");
    return cursor_skip_prefix(&first, "=");
}

/* Where the hosts that are being followed end up. */
struct sink {
    enum import_list list;
    const char *ports;
    bool is_conditional;
};

static void follow_command(struct script *script, struct command *command, struct sink sink,
                           unsigned depth);

static void follow_variable(struct script *script, struct cursor name, struct sink sink,
                            unsigned depth)
{
    bool is_set = name.length == 0 || byte_is_digit(name.data[0]);
    unsigned line = script->importer->line;

    /* A loop's words are followed from the loop, and only if that grants. */
    for (size_t i = 0; i < script->count; i++)
        if (is(&script->commands[i], "for") && cursor_same(word_at(&script->commands[i], 1), name))
            return;
    for (size_t i = 0; i < script->count; i++) {
        if (!assigns(&script->commands[i], name))
            continue;
        is_set = true;
        follow_command(script, &script->commands[i], sink, depth + 1);
        /* while read NAME; do ...; done <INPUT */
        if (i > 0 && is(&script->commands[i - 1], "while") && script->commands[i - 1].end)
            follow_command(script, &script->commands[script->commands[i - 1].end], sink, depth + 1);
    }
    script->importer->line = line;
    if (!is_set)
        importer_skip(script->importer, sink.list, name, "is a variable that is set elsewhere");
}

static void add_host(struct importer *importer, struct cursor host, struct sink sink)
{
    struct cursor ports = cursor_from_string(sink.ports), text, rest = host;
    uint16_t port;

    if (cursor_skip_prefix(&rest, "*.")) {
        importer_skip(importer, sink.list, host, "cannot be resolved; for all below it, write **.");
        return;
    }
    if (cursor_skip_prefix(&rest, "127.") ||
        (sink.list == IMPORT_DENY && importer_is_among(host, "0.0.0.0/0|::/0")))
        return;
    if (sink.is_conditional && sink.list == IMPORT_ALLOW)
        importer_note(importer, "perhaps wider: these hosts stand under a condition, and are "
                                "carried without it");
    if (cursor_at_end(&ports))
        importer_add_host(importer, sink.list, host, 0);
    while (cursor_take_field(&ports, ',', &text))
        if (port_parse(text, &port))
            importer_add_host(importer, sink.list, host, port);
        else
            importer_skip(importer, sink.list, host, "is on a range of ports, or on a variable");
}

static void follow_word(struct script *script, struct cursor word, struct sink sink, unsigned depth)
{
    for (struct cursor token; take_token(&word, &token);) {
        if (is_host(token))
            add_host(script->importer, token, sink);
        else if (is_file(token))
            importer_skip(script->importer, sink.list, token, "is another file; import it too");
        else if (cursor_skip_prefix(&token, "$"))
            follow_variable(script, cursor_take_while(&token, is_in_name), sink, depth);
    }
}

static void follow_command(struct script *script, struct command *command, struct sink sink,
                           unsigned depth)
{
    if (command->is_followed || depth > DEPTH_MAX)
        return;
    command->is_followed = true;
    sink.is_conditional |= command->is_conditional;
    for (size_t i = 0; i < command->words.count; i++) {
        script->importer->line = command->line;
        if (!cursor_equals(word_at(command, i - 1), "comment"))
            follow_word(script, word_at(command, i), sink, depth);
    }
}

static void read_rule(struct script *script, struct command *rule, struct sink sink)
{
    struct importer *importer = script->importer;
    const char *target = option(rule, "-d|--destination"), *ports = rule_port_list(rule);
    const char *state = option(rule, "--state|--ctstate");
    size_t before = importer->count;

    rule->is_followed = true;
    if (target && (rule->grants || rule->denies)) {
        follow_word(script, cursor_from_string(target), sink, 0);
        importer->line = rule->line;
        if (importer->count == before && strchr(target, '$') &&
            (!rule->is_in_block || importer_mentions(cursor_from_string(target), "host_|gateway")))
            importer_skip(importer, sink.list, cursor_from_string(target),
                          "is found when the script runs; for a service of the host, allow "
                          "localhost:PORT");
    } else if (has_option(rule, "-j", "ACCEPT") && !option(rule, "--match-set|--sport") &&
               (!state || strstr(state, "NEW"))) {
        if (target || has_option(rule, "-p", "udp|icmp"))
            importer_note(importer, "not carried: a rule that is negated, or is for UDP or ICMP");
        else if (ports && strcmp(ports, "22") == 0)
            importer_note(importer, "not carried: SSH to any host; allow HOST:22 for each one");
        else
            importer_note(importer, "not carried: any host on port %s; allow HOST:PORT for each",
                          printable(cursor_from_string(ports ?: "1 and up")).text);
    }
}

static void read_command(struct script *script, struct command *command)
{
    struct sink sink = {command->denies ? IMPORT_DENY : IMPORT_ALLOW, command->ports, false};

    script->importer->line = command->line;
    if (is_output_rule(command)) {
        sink.is_conditional = command->is_conditional;
        read_rule(script, command, sink);
    } else if (command->grants != command->denies && function_name(command).length == 0) {
        follow_command(script, command, sink, 0);
        if (is(command, "while") && command->end) {
            follow_command(script, &script->commands[command->end], sink, 0);
            if (command > script->commands && is(command - 1, PRINTERS) &&
                (command - 1)->line == command->line)
                follow_command(script, command - 1, sink, 0);
        }
    }
}

static void note_the_rest(struct script *script, const struct command *command)
{
    struct importer *importer = script->importer;
    bool is_quiet = command->is_followed ||
                    is(command, "echo|printf|curl|wget|grep|sed|jq|awk|[|[[|" FIREWALLS) ||
                    importer_mentions(word_at(command, 0), "log|warn|info|error");

    importer->line = command->line;
    if (is(command, "source|.") && command->words.count > 1) {
        importer_skip(importer, IMPORT_ALLOW, word_at(command, 1),
                      "is another script; if it lists hosts, import it too");
        return;
    }
    for (size_t i = 0; i < command->words.count; i++) {
        struct cursor word = word_at(command, i), token;

        if (importer_mentions(word, "api.github.com/meta") && !is(command, "echo")) {
            importer_add(importer, IMPORT_USE, "github");
            if (!script->set_ports || strstr(script->set_ports, "22"))
                importer_add(importer, IMPORT_USE, "github-ssh");
            importer_note(importer, "GitHub's address ranges become its presets, which go by name; "
                                    "gists, Pages and the like need rules of their own");
        }
        while (!is_quiet && take_token(&word, &token))
            if (is_host(token))
                importer_skip(importer, IMPORT_ALLOW, token,
                              "is named, but not seen to be allowed");
            else if (is_file(token) && !importer_mentions(token, ".log|resolv.conf"))
                importer_skip(importer, IMPORT_ALLOW, token,
                              "is another file; if it lists hosts, import it too");
    }
}

bool import_shell(struct importer *importer, struct cursor text)
{
    CLEANUP(script_free) struct script script = {importer, .rest = text, .line = 1};
    AUTO_BUFFER struct buffer ports = buffer_make(SCRIPT_MAX);
    bool has_any_port = false;

    if (text.length <= SCRIPT_MAX)
        cut(&script, '\0', NULL, 0);
    if (text.length > SCRIPT_MAX || script.failed)
        return error_set(importer->error, "this script is too long or too deeply nested to follow");
    for (size_t i = 0; i < script.count; i++) {
        const struct command *rule = &script.commands[i];

        if (!is_output_rule(rule) || !option(rule, "--match-set") ||
            !has_option(rule, "-j", "ACCEPT"))
            continue;
        has_any_port |= !rule_port_list(rule);
        buffer_printf(&ports, "%s,", rule_port_list(rule) ?: "");
    }
    script.set_ports = has_any_port || buffer_length(&ports) == 0 ? NULL : buffer_string(&ports);
    mark_blocks(&script);
    mark_blocks(&script); /* for calls of functions that are defined further down */
    for (size_t i = 0; i < script.count; i++)
        read_command(&script, &script.commands[i]);
    for (size_t i = 0; i < script.count; i++)
        note_the_rest(&script, &script.commands[i]);
    return !ports.failed || error_no_memory(importer->error);
}
