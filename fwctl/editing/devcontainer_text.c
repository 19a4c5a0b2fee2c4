#include "fwctl/editing/devcontainer_text.h"

#include "base/path.h"

enum {
    LINE_MAX_BYTES = 1 << 20
};

static bool holds(struct cursor text, const char *part)
{
    return text.length > 0 && memmem(text.data, text.length, part, strlen(part));
}

static bool is_one_of(const char *word, const char *const *words)
{
    while (*words && strcmp(*words, path_name(word)) != 0)
        words++;
    return *words != NULL;
}

bool text_names_firewall(struct cursor word)
{
    for (struct cursor folder; cursor_take_until(&word, '/', &folder);)
        continue;
    return cursor_equals(word, "init-firewall") ||
           (cursor_all(word, byte_is_not_blank) && cursor_skip_suffix(&word, ".sh") &&
            holds(word, "firewall"));
}

const char *text_firewall_call(const struct strings *words)
{
    static const char *const runners[] = {"sudo", "doas", "env",  "exec",
                                          "sh",   "bash", "root", NULL};

    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];

        if (!strchr(word, '=') && text_names_firewall(cursor_from_string(word)))
            return word;
        if (!is_one_of(word, runners) && word[0] != '-' && !strchr(word, '='))
            break;
    }
    return NULL;
}

/* Takes what comes before the next ";", "&&" or newline that is outside quotes and brackets. */
static struct cursor take_command(struct cursor *text, struct cursor *separator)
{
    struct cursor whole = *text;
    uint8_t byte, quote = 0, last = ' ';
    size_t length = 0, depth = 0;

    for (;; length = whole.length - text->length, last = byte) {
        if ((!quote && !depth &&
             (cursor_skip_prefix(text, "&&") || cursor_skip_prefix(text, ";") ||
              cursor_skip_prefix(text, "\n"))) ||
            !cursor_take_u8(text, &byte))
            break;
        if (byte == '\\' && quote != '\'')
            cursor_skip(text, 1);
        else if (quote)
            quote = byte == quote ? 0 : quote;
        else if (byte == '\'' || byte == '"' || byte == '`')
            quote = byte;
        else if (byte == '(' || byte == '{')
            depth++;
        else if ((byte == ')' || byte == '}') && depth > 0)
            depth--;
        else if (byte == '#' && byte_is_blank(last))
            while (!cursor_at_end(text) && text->data[0] != '\n')
                cursor_skip(text, 1);
    }
    *separator = whole;
    cursor_skip(separator, length);
    *separator = cursor_take_up_to(separator, separator->length - text->length);
    return cursor_take_up_to(&whole, length);
}

static bool is_in_word(uint8_t byte)
{
    return !byte_is_blank(byte) && !strchr("'\"`;&|()<>", byte);
}

static bool split_words(struct cursor text, struct strings *words)
{
    while (!cursor_at_end(&text)) {
        struct cursor word = cursor_take_while(&text, is_in_word);

        if (word.length > 0 && !strings_add_text(words, word))
            return false;
        cursor_skip(&text, 1);
    }
    return true;
}

/* Whether it is one command, or that and what handles its output or its failure. */
static bool is_alone(struct cursor command)
{
    struct cursor head = command, rest = command;

    cursor_take_until(&rest, '|', &head);
    while (cursor_take_until(&head, '&', &rest))
        if (!cursor_skip_suffix(&rest, ">") && !cursor_skip_prefix(&head, ">") &&
            cursor_trim(head).length > 0)
            return false;
    return !cursor_contains(head, ';') && !cursor_contains(head, '\n');
}

static bool may_run_firewall(const struct strings *words)
{
    static const char *const inert[] = {"chmod", "chown", "cp", "install", "echo", "#", NULL};

    for (size_t i = 0; i < words->count; i++) {
        if (i < 2 && is_one_of(words->items[i], inert))
            return false;
        if (text_names_firewall(cursor_from_string(words->items[i])))
            return true;
    }
    return false;
}

bool text_drop_firewall(struct cursor command, struct buffer *rest, struct strings *scripts)
{
    struct cursor separator, owed = {0};
    bool is_clean = true, is_in_block = false;

    do {
        static const char *const openers[] = {"if", "for", "while", "until", "case", NULL};
        CLEANUP(strings_free) struct strings words = {0};
        struct cursor part = take_command(&command, &separator);
        const char *script;

        if (!split_words(part, &words))
            return false;
        /* To take a command out of a block could leave that empty, or change its condition. */
        is_in_block |= (words.count > 0 && is_one_of(words.items[0], openers)) || holds(part, "<<");
        script = !is_in_block && is_alone(part) ? text_firewall_call(&words) : NULL;
        if (script) {
            is_clean &= strings_add(scripts, script);
            /* What ran whether or not the command before it failed must still do so. */
            if (cursor_equals(owed, "&&"))
                owed = separator;
            continue;
        }
        is_clean &= !may_run_firewall(&words);
        buffer_append_cursor(rest, owed);
        buffer_append_cursor(rest, part);
        owed = separator;
    } while (separator.length > 0);
    return is_clean && !rest->failed;
}

static bool is_in_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '_';
}

bool text_expand(struct cursor text, const json_t *values, struct buffer *out)
{
    bool is_known = true;

    for (struct cursor plain; cursor_take_until(&text, '$', &plain);) {
        struct cursor name, inner = {0};
        bool has_default = false;
        const char *value;

        buffer_append_cursor(out, plain);
        if (cursor_skip_prefix(&text, "{") && cursor_take_field(&text, '}', &inner)) {
            if (!cursor_skip_prefix(&inner, "localEnv:"))
                cursor_skip_prefix(&inner, "env:");
            name = cursor_take_while(&inner, is_in_name);
            has_default = cursor_skip_prefix(&inner, ":");
            has_default |= cursor_skip_prefix(&inner, "-");
        } else {
            name = cursor_take_while(&text, is_in_name);
        }
        value = json_string_value(json_object_getn(values, (const char *)name.data, name.length));
        if (value && value[0])
            buffer_append_string(out, value);
        else if (has_default)
            buffer_append_cursor(out, inner);
        else
            is_known = false;
    }
    buffer_append_cursor(out, text);
    return is_known;
}

/* NULL if a variable has no value. */
static json_t *expand_word(struct cursor word, const json_t *values)
{
    AUTO_BUFFER struct buffer text = buffer_make(PATH_MAX);

    if (cursor_skip_prefix(&word, "\"") || cursor_skip_prefix(&word, "'"))
        word = cursor_take_up_to(&word, word.length - (word.length > 0));
    return text_expand(word, values, &text) ? json_string(buffer_string(&text)) : NULL;
}

/* Joins the lines that end in a backslash, and leaves out comments. */
static bool take_instruction(struct cursor *text, struct buffer *instruction)
{
    struct cursor line;

    buffer_truncate(instruction, 0);
    while (cursor_take_field(text, '\n', &line)) {
        bool continues;

        line = cursor_trim(line);
        if (cursor_at_end(&line) || cursor_skip_prefix(&line, "#"))
            continue;
        continues = cursor_skip_suffix(&line, "\\");
        buffer_printf(instruction, "%.*s ", CURSOR_PRINT(line));
        if (!continues)
            break;
    }
    return buffer_length(instruction) > 0;
}

static json_t *start_stage(struct cursor line, json_t *stages, const json_t *values)
{
    struct cursor word = {0};
    json_auto_t *image = NULL;
    json_t *stage;

    while (cursor_take_word(&line, &word) && cursor_skip_prefix(&word, "--"))
        continue;
    image = expand_word(word, values);
    stage = json_copy(json_object_get(stages, json_string_value(image)));
    if (!stage)
        stage = json_pack("{sO*}", "image", image);
    cursor_take_word(&line, &word); /* AS */
    if (cursor_take_word(&line, &word))
        json_object_setn(stages, (const char *)word.data, word.length, stage);
    return stage;
}

json_t *text_dockerfile_stage(struct cursor text, const char *target, json_t *arguments)
{
    AUTO_BUFFER struct buffer instruction = buffer_make(LINE_MAX_BYTES);
    json_auto_t *stages = json_object(), *values = json_object(), *stage = NULL;

    json_object_update(values, arguments);
    while (take_instruction(&text, &instruction)) {
        struct cursor line = buffer_view(&instruction), verb = {0}, word, name;

        cursor_take_word(&line, &verb);
        if (cursor_equals_caseless(verb, "FROM")) {
            json_decref(stage);
            stage = start_stage(line, stages, values);
        } else if (cursor_equals_caseless(verb, "USER") && cursor_take_word(&line, &word)) {
            /* The image no longer tells who the user is. */
            if (json_object_set_new(stage, "user", expand_word(word, values)) < 0)
                json_object_clear(stage);
        } else if (cursor_equals_caseless(verb, "ARG") || cursor_equals_caseless(verb, "ENV")) {
            while (cursor_take_word(&line, &word) && cursor_take_until(&word, '=', &name))
                if (!json_object_getn(arguments, (const char *)name.data, name.length))
                    json_object_setn_new(values, (const char *)name.data, name.length,
                                         expand_word(word, values));
        }
    }
    return json_incref(target ? json_object_get(stages, target) : stage);
}

size_t text_source_length(struct cursor volume)
{
    bool is_in_variable = false;
    size_t length = 0;

    for (uint8_t byte; cursor_take_u8(&volume, &byte) && (is_in_variable || byte != ':'); length++)
        is_in_variable = byte == '{' || (is_in_variable && byte != '}');
    return length;
}
