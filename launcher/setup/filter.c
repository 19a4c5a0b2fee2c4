/* What the filters share, and those of the syntaxes that have one setting on a line. */
#include "launcher/setup/filter.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/credential.h"
#include "base/gitconfig.h"

bool filter_ask(struct filter *filter, const char *name, struct cursor value,
                struct setting *setting)
{
    if (cursor_to_string(cursor_from_string(name), setting->name, sizeof(setting->name)) &&
        cursor_to_string(value, setting->value, sizeof(setting->value)))
        return filter->judge(filter, setting) && strcmp(setting->name, name) == 0;
    filter->unread++;
    return false;
}

static bool is_in_authority(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != '/';
}

/*
 * A password with a bare / in it ends the authority early. So a later @ spoils the URL, unless it
 * starts a segment, as an npm scope does. A query may be a login too: "?private_token=".
 */
static bool is_plain_path(struct cursor path)
{
    struct cursor before;

    if (cursor_contains(path, '?'))
        return false;
    while (cursor_take_until(&path, '@', &before))
        if (!cursor_skip_suffix(&before, "/"))
            return false;
    return true;
}

static bool is_in_path(uint8_t byte)
{
    return !byte_is_blank(byte) && byte != ',' && byte != '|';
}

bool filter_remove_logins(char *text)
{
    for (char *url = text; (url = strstr(url, "://"));) {
        struct cursor scheme = cursor_make(text, (size_t)(url - text));
        struct cursor rest = cursor_from_string(url += strlen("://"));
        struct cursor host = cursor_take_while(&rest, is_in_authority), login = host, part;

        while (cursor_take_until(&host, '@', &part))
            continue;
        login.length -= host.length;
        if (cursor_contains(host, '?') || !is_plain_path(cursor_take_while(&rest, is_in_path)))
            return false;
        if (!cursor_skip_suffix(&scheme, "ssh") || cursor_contains(login, ':'))
            memmove(url, url + login.length, strlen(url + login.length) + 1);
    }
    return true;
}

bool filter_clean_name(char *name)
{
    return filter_remove_logins(name) && !credential_in_text(cursor_from_string(name), false);
}

/* A second line of defence: the first is that only listed keys are carried. */
bool filter_clean(struct setting *setting)
{
    static const char *const commands[] = {"*sshpass *", "*curl* -u*", "*curl* --user *",
                                           "*authorization:*", "*cookie:*"};
    const char *dot = strrchr(setting->name, '.');

    if (strcmp(setting->value, "true") == 0 || strcmp(setting->value, "false") == 0)
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (fnmatch(commands[i], setting->value, FNM_CASEFOLD) == 0)
            return false;
    return !credential_is_key(cursor_from_string(dot ? dot + 1 : setting->name)) &&
           filter_remove_logins(setting->value) &&
           !credential_in_text(cursor_from_string(setting->value),
                               strcmp(setting->name, "line") != 0);
}

/* Whether `section` needs a header. An include, or a login that was removed, may have changed it.
 */
static bool enter_section(struct filter *filter, struct cursor section)
{
    return !cursor_equals(section, filter->section) &&
           cursor_to_string(section, filter->section, sizeof(filter->section));
}

static void write_git(struct filter *filter, const struct setting *setting, bool is_flag)
{
    const char *key = strrchr(setting->name, '.');
    struct cursor header;

    if (!key++)
        return;
    header = cursor_make(setting->name, (size_t)(key - setting->name));
    if (enter_section(filter, header))
        gitconfig_write_header(&filter->text, header);
    if (is_flag)
        buffer_printf(&filter->text, "\t%s\n", key);
    else
        gitconfig_write_setting(&filter->text, cursor_from_string(key), setting->value);
}

void filter_git(struct filter *filter, struct cursor text)
{
    struct gitconfig config = gitconfig_make(text);
    enum gitconfig_item item;
    struct setting setting;

    if (cursor_contains(text, '\0')) {
        filter->unread++;
        return;
    }
    while ((item = gitconfig_next_item(&config)) != GITCONFIG_END) {
        bool is_flag = item == GITCONFIG_FLAG;

        if (item == GITCONFIG_HEADER || item == GITCONFIG_COMMENT)
            continue;
        if (item == GITCONFIG_INVALID || config.section.length == 0 ||
            (!is_flag && config.is_cut)) {
            filter->unread++;
            continue;
        }
        snprintf(setting.name, sizeof(setting.name), "%s", config.name);
        snprintf(setting.value, sizeof(setting.value), "%s", is_flag ? "true" : config.value);
        if (filter->judge(filter, &setting))
            write_git(filter, &setting, is_flag);
    }
}

static bool is_not_comment(uint8_t byte)
{
    return byte != '#';
}

static bool is_in_keyword(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte);
}

/* ssh_config(5). A Match may run a command, so its block is left out. */
void filter_ssh(struct filter *filter, struct cursor text)
{
    struct setting host = {.value = "*"}, setting;
    struct cursor line, word;
    bool is_carried = true;
    char name[64];

    while (cursor_take_field(&text, '\n', &line)) {
        line = cursor_trim(cursor_take_while(&line, is_not_comment));
        if (cursor_at_end(&line))
            continue;
        word = cursor_take_while(&line, is_in_keyword);
        if (word.length == 0 || !cursor_to_string(word, name, sizeof(name))) {
            filter->unread++;
            is_carried = false; /* ssh also takes a keyword in quotes, which may be Host */
            continue;
        }
        for (char *at = name; *at; at++)
            *at = (char)byte_to_lower((uint8_t)*at);
        line = cursor_trim(line);
        cursor_skip_prefix(&line, "=");
        line = cursor_trim(line);
        if (strcmp(name, "host") == 0) {
            is_carried = filter_ask(filter, name, line, &host);
        } else if (strcmp(name, "match") == 0 || !is_carried ||
                   (strcmp(name, "include") == 0 && strcmp(host.value, "*") != 0)) {
            is_carried &= strcmp(name, "match") != 0;
            filter->unread++;
        } else if (filter_ask(filter, name, line, &setting)) {
            if (enter_section(filter, cursor_from_string(host.value)))
                buffer_printf(&filter->text, "Host %s\n", host.value);
            buffer_printf(&filter->text, "\t%.*s %s\n", CURSOR_PRINT(word), setting.value);
        }
    }
}

void filter_patterns(struct filter *filter, struct cursor text)
{
    struct setting setting;
    struct cursor line;

    while (cursor_take_field(&text, '\n', &line))
        if (cursor_trim(line).length > 0 && line.data[0] != '#' &&
            filter_ask(filter, "line", line, &setting))
            buffer_printf(&filter->text, "%s\n", setting.value);
}

void filter_lines(struct filter *filter, struct cursor text)
{
    struct cursor line;

    while (cursor_take_field(&text, '\n', &line))
        filter_patterns(filter, cursor_take_while(&line, is_not_comment));
}
