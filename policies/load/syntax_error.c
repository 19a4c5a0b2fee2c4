#include "policies/load/syntax_error.h"

#include "base/address.h"
#include "base/quote.h"

static struct cursor line_at(struct cursor text, unsigned number)
{
    struct cursor line = {0};

    for (unsigned i = 0; i < number; i++)
        if (!cursor_take_field(&text, '\n', &line))
            return cursor_from_string("");
    return line;
}

static bool is_in_word(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != ',' && byte != ']' && byte != '}';
}

static bool is_in_address(uint8_t byte)
{
    return byte_is_hex(byte) || byte == ':' || byte == '.' || byte == '/';
}

static bool is_space(uint8_t byte)
{
    return byte == ' ';
}

bool syntax_error_alias(struct cursor text, struct position fault, struct error *error)
{
    struct cursor line = line_at(text, fault.line);
    uint32_t character;

    for (unsigned column = 1; column < fault.column; column++)
        cursor_take_utf8(&line, &character);
    return error_set(error, "YAML reads %s as an alias; write it in quotes",
                     printable(cursor_take_while(&line, is_in_word)).text);
}

/* Takes a run of address bytes, or "[RUN]:PORT", or one byte; true if it is an IPv6 address. */
static bool take_token(struct cursor *line)
{
    struct cursor rest = *line;
    bool bracketed = cursor_skip_prefix(&rest, "[");
    struct cursor run = cursor_take_while(&rest, is_in_address);
    struct prefix prefix;

    if (cursor_at_end(&run) || (bracketed && !cursor_skip_prefix(&rest, "]"))) {
        cursor_skip(line, 1);
        return false;
    }
    if (bracketed && cursor_skip_prefix(&rest, ":"))
        cursor_take_while(&rest, byte_is_digit);
    *line = rest;
    return cursor_contains(run, ':') && prefix_parse(run, &prefix);
}

/* Blames an IPv6 address with no quotes, if the fault lies within one or just after it. */
static bool blame_ipv6(struct cursor text, struct position *fault, struct error *error)
{
    struct cursor line = line_at(text, fault->line), rest = line;
    bool in_quotes = false;

    while (!cursor_at_end(&rest)) {
        struct cursor token = rest;
        size_t start = line.length - rest.length;
        bool is_address = take_token(&rest);

        token = cursor_take_up_to(&token, token.length - rest.length);
        in_quotes ^= cursor_equals(token, "\"") || cursor_equals(token, "'");
        if (is_address && !in_quotes && start < fault->column &&
            fault->column <= start + token.length + 1) {
            fault->column = (unsigned)start + 1;
            error_set(error, "YAML misreads the IPv6 address %s; write it in quotes",
                      printable(token).text);
            return true;
        }
    }
    return false;
}

static bool blame_tab(struct cursor text, struct position *fault, struct error *error)
{
    struct cursor line = line_at(text, fault->line);
    size_t indent = cursor_take_while(&line, is_space).length;

    indent += cursor_skip_prefix(&line, "-");
    indent += cursor_take_while(&line, is_space).length;
    if (!cursor_skip_prefix(&line, "\t") || fault->column > indent + 1)
        return false;
    fault->column = (unsigned)indent + 1;
    error_set(error, "YAML does not allow a tab here; indent with spaces");
    return true;
}

/* Word processors and web pages put these where YAML wants a plain space or quote. */
static bool blame_lookalike(struct cursor text, struct position *fault, struct error *error)
{
    for (unsigned number = MAX(fault->line - 1, 1); number <= fault->line; number++) {
        struct cursor line = line_at(text, number);
        uint32_t character;

        for (unsigned column = 1; cursor_take_utf8(&line, &character) && character != '#';
             column++) {
            if (character == 0xa0 || character == 0x3000 || character == 0xfeff ||
                (character >= 0x2000 && character <= 0x202f)) {
                *fault = (struct position){number, column};
                error_set(error, "U+%04X is not a plain space, dash or quote; type it again",
                          character);
                return true;
            }
        }
    }
    return false;
}

/* A remedy for what libyaml found on `line`, or NULL. */
static const char *find_remedy(const char *problem, struct cursor line)
{
    if (cursor_skip_prefix(&line, "```"))
        return "remove this Markdown fence";
    if (cursor_contains(line, '!') && strstr(problem, "expected whitespace"))
        return "write a value that starts with ! in quotes";
    if (memmem(line.data, line.length, "${", 2) && strstr(problem, "expected ','"))
        return "write a value that has ${ in quotes";
    if (strstr(problem, "Unicode character escape"))
        return "write the character itself, not a surrogate pair";
    if (strstr(problem, "mapping values are not allowed"))
        return "check the indent, and write HOST:PORT with no space";
    return NULL;
}

bool syntax_error_key(struct cursor text, struct position *fault, struct error *error)
{
    if (!blame_ipv6(text, fault, error))
        error_set(error, "a key must be a plain word; write this value in quotes");
    return false;
}

static bool explain_encoding(const yaml_parser_t *parser, struct cursor text,
                             struct position *fault, struct error *error)
{
    struct cursor rest = text;
    uint32_t character;

    /* libyaml's offset may lie within a bad sequence, whose start is what an editor shows. */
    while (text.length - rest.length < parser->problem_offset &&
           cursor_take_utf8(&rest, &character))
        continue;
    *fault = source_position(cursor_take_up_to(&text, text.length - rest.length));
    if (cursor_take_utf8(&rest, &character))
        return error_set(error, "YAML does not allow the character U+%04X; remove it", character);
    return error_set(error, "the byte %s is not UTF-8; save the file as UTF-8",
                     printable(cursor_take_up_to(&rest, 1)).text);
}

bool syntax_error_explain(const yaml_parser_t *parser, struct cursor text, struct position *fault,
                          struct error *error)
{
    const char *remedy;

    if (parser->error == YAML_MEMORY_ERROR)
        return error_no_memory(error);
    if (parser->error == YAML_READER_ERROR)
        return explain_encoding(parser, text, fault, error);
    if (parser->context && strstr(parser->context, "alias")) {
        *fault = position_from_mark(parser->context_mark);
        return syntax_error_alias(text, *fault, error);
    }
    *fault = position_from_mark(parser->problem_mark);
    if (blame_tab(text, fault, error) || blame_ipv6(text, fault, error) ||
        blame_lookalike(text, fault, error))
        return false;
    error_set(error, "this is not valid YAML: %s", parser->problem);
    remedy = find_remedy(parser->problem, line_at(text, fault->line));
    if (remedy)
        return error_advise(error, "%s", remedy);
    if (parser->context && parser->context_mark.line != parser->problem_mark.line)
        return error_advise(error, "check the indents, quotes and brackets from line %u on",
                            position_from_mark(parser->context_mark).line);
    return error_advise(error, "check the indents, quotes and brackets");
}
