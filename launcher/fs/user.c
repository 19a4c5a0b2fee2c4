/*
 * The user's entries in /etc/passwd and /etc/group, and the terminal's in terminfo. ssh and Java
 * find the home in the first and not in $HOME; and a directory service does not answer inside.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/account.h"
#include "base/fd.h"
#include "launcher/fs/steps.h"
#include "launcher/workload/environment.h"

#define PASSWD   "/etc/passwd"
#define GROUP    "/etc/group"
#define TERMINFO "/run/fwctl/terminfo"

enum {
    TEXT_MAX = 16 << 20,
    GROUPS_MAX = 256,
    PATIENCE_MS = 3000,
    TERMINFO_MAX = 64 << 10,
};

/* passwd(5). A group's name and number are in the same places. */
enum field {
    NAME,
    PASSWORD,
    NUMBER,
    GID,
    GECOS,
    HOME,
    SHELL,
};

static struct cursor field_of(struct cursor line, enum field which)
{
    struct cursor field;

    for (unsigned i = 0; cursor_take_field(&line, ':', &field); i++)
        if (i == which)
            return field;
    return cursor_from_string("");
}

static bool has_number(struct cursor line, unsigned number)
{
    uint64_t found;

    return cursor_to_number(field_of(line, NUMBER), 10, UINT32_MAX, &found) && found == number;
}

static bool find_entry(struct cursor lines, unsigned number, struct cursor *line)
{
    while (cursor_take_field(&lines, '\n', line))
        if (has_number(*line, number))
            return true;
    return false;
}

/* A static program cannot load the modules of NSS, so getent(1) asks them. */
static void ask_nss(const char *database, const unsigned *numbers, size_t count,
                    struct buffer *lines)
{
    char words[GROUPS_MAX + 1][12],
        *arguments[GROUPS_MAX + 4] = {(char *)"getent", (char *)database};
    posix_spawn_file_actions_t actions;
    uint8_t chunk[4096];
    ssize_t length;
    int ends[2];
    pid_t pid;

    for (size_t i = 0; i < count; i++)
        snprintf(arguments[i + 2] = words[i], sizeof(words[i]), "%u", numbers[i]);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    posix_spawn_file_actions_init(&actions);
    if (posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO) != 0 ||
        posix_spawn(&pid, "/usr/bin/getent", &actions, NULL, arguments, (char *[]){NULL}) != 0)
        pid = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    while (!lines->failed && poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, PATIENCE_MS) > 0 &&
           (length = read(ends[0], chunk, sizeof(chunk))) > 0)
        buffer_append(lines, chunk, (size_t)length);
    close(ends[0]);
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static void add_text(struct view *view, const char *path, const struct buffer *text)
{
    plan_add_bytes(&view->plan, MOUNT_TEXT, path, buffer_view(text));
    view->plan.failed |= text->failed;
}

/* Adds the user's groups that only NSS knows, without their other members. */
static void plan_groups(struct view *view, struct cursor user)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * TEXT_MAX);
    AUTO_BUFFER struct buffer answer = buffer_make(TEXT_MAX);
    gid_t groups[GROUPS_MAX + 1] = {getegid()};
    int others = getgroups(GROUPS_MAX, groups + 1);
    size_t missing = 0;
    struct cursor line;

    if (!view_read(view, "/", GROUP, &text))
        return;
    for (int i = 0; i <= MAX(others, 0); i++)
        if ((i == 0 || groups[i] != getegid()) && !find_entry(buffer_view(&text), groups[i], &line))
            groups[missing++] = groups[i];
    if (missing == 0)
        return;
    ask_nss("group", groups, missing, &answer);
    if (!cursor_skip_suffix((struct cursor[]){buffer_view(&text)}, "\n"))
        buffer_append_u8(&text, '\n');
    for (size_t i = 0; i < missing; i++)
        if (find_entry(buffer_view(&answer), groups[i], &line))
            buffer_printf(&text, "%.*s:x:%u:%.*s\n", CURSOR_PRINT(field_of(line, NAME)), groups[i],
                          CURSOR_PRINT(user));
    add_text(view, GROUP, &text);
}

static bool fits_a_field(const char *text)
{
    return text && text[0] && !strpbrk(text, ":\n");
}

/* `name` is the caller's word for it, until a database has one. */
static void plan_passwd(struct view *view, char name[NAME_MAX])
{
    AUTO_BUFFER struct buffer original = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer answer = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer text = buffer_make(2 * TEXT_MAX);
    struct cursor own, lines, line;
    uid_t uid = geteuid();

    if (!fits_a_field(view->home) || !view_read(view, "/", PASSWD, &original))
        return;
    if (!find_entry(buffer_view(&original), uid, &own)) {
        ask_nss("passwd", &uid, 1, &answer);
        buffer_printf(&answer, "\n%s:x:%u::::/bin/sh", name, uid);
        if (!find_entry(buffer_view(&answer), uid, &own))
            return;
        plan_groups(view, field_of(own, NAME));
    }
    cursor_to_string(field_of(own, NAME), name, NAME_MAX);
    buffer_printf(&text, "%s:x:%u:%u:%.*s:%s:%.*s\n", name, uid, getegid(),
                  CURSOR_PRINT(field_of(own, GECOS)), view->home,
                  CURSOR_PRINT(field_of(own, SHELL)));
    for (lines = buffer_view(&original); cursor_take_field(&lines, '\n', &line);)
        if (!has_number(line, uid))
            buffer_printf(&text, "%.*s\n", CURSOR_PRINT(line));
    add_text(view, PASSWD, &text);
}

void user_plan_names(struct view *view, struct strings *environment)
{
    const struct strings *set = &view->launch->policy->process.env_set;
    struct account account;
    bool is_listed = account_by_uid(geteuid(), &account);
    const char *given = is_listed ? account.name : getenv("USER");
    char name[NAME_MAX];

    snprintf(name, sizeof(name), "%s", fits_a_field(given) ? given : "sandbox");
    if (!is_listed || strcmp(account.home, view->home) != 0)
        plan_passwd(view, name);
    if (!is_listed && !fits_a_field(given) && !environment_get(set, "USER"))
        view->plan.failed |= !environment_set(environment, "USER", name);
    if (!environment_get(environment, "LOGNAME"))
        view->plan.failed |= !environment_set(environment, "LOGNAME", name);
}

/* term(5): an entry is in a folder named for its first letter, and starts with one of two numbers.
 */
static bool read_terminfo(struct view *view, const char *folder, const char *name,
                          struct buffer *entry)
{
    struct cursor bytes;
    uint16_t magic;

    buffer_truncate(entry, 0);
    if (!folder || folder[0] != '/' || !view_read(view, folder, name, entry))
        return false;
    bytes = buffer_view(entry);
    return cursor_take_u16(&bytes, &magic) && (magic == 0x1a01 || magic == 0x1e02);
}

void user_plan_terminal(struct view *view, struct strings *environment)
{
    AUTO_BUFFER struct buffer entry = buffer_make(TERMINFO_MAX);
    const char *term = environment_get(environment, "TERM");
    struct cursor folders = cursor_from_string(getenv("TERMINFO_DIRS") ?: ""), next;
    char name[NAME_MAX], path[PATH_MAX];
    bool is_found;

    if (!term || !term[0] || term[0] == '.' || strchr(term, '/') ||
        environment_get(&view->launch->policy->process.env_set, "TERMINFO"))
        return;
    snprintf(name, sizeof(name), "%c/%s", term[0], term);
    is_found = read_terminfo(view, getenv("TERMINFO"), name, &entry) ||
               (view->host_home && path_join(view->host_home, ".terminfo", path) &&
                access(path, F_OK) == 0 && read_terminfo(view, path, name, &entry));
    while (!is_found && cursor_take_field(&folders, ':', &next))
        is_found =
            cursor_to_string(next, path, sizeof(path)) && read_terminfo(view, path, name, &entry);
    if (is_found && path_join(TERMINFO, name, path)) {
        add_text(view, path, &entry);
        view->plan.failed |= !environment_set(environment, "TERMINFO", TERMINFO);
    }
}
