/* Users whom sudo lets run every command, and so `fwctl down`. */
#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/hazards/private.h"

#define SUDOERS "/etc/sudoers"

/* The workload may have written these files, so the work that they can cause is bounded. */
enum {
    FILES_MAX = 256,
    FILE_SIZE_MAX = 1 << 20,
    ALIASES_MAX = 64,
    LOOKUPS_MAX = 256,
    ROUNDS_MAX = 4,
    LINES_MAX = 8,
};

static const char *const programs[] = {"/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo",
                                       "/run/wrappers/bin/sudo"};
static const char *const administrators[] = {"sudo", "wheel"};

struct reading {
    pid_t pid;
    struct buffer passwd;
    struct buffer group;
    struct strings files; /* read, or still to be */
    struct strings aliases;
    size_t lookups;        /* of users, groups and included paths */
    bool is_partial;       /* some rules could not be read */
    char missed[PATH_MAX]; /* the first file that is there and was not read to its end */
    struct error cause;
    struct strings *lines;
    size_t line_limit;
};

static void reading_free(struct reading *reading)
{
    buffer_free(&reading->passwd);
    buffer_free(&reading->group);
    strings_free(&reading->files);
    strings_free(&reading->aliases);
}

static void miss(struct reading *reading, const char *path, struct error cause)
{
    reading->is_partial = true;
    if (reading->missed[0] || path_is_absent(cause.code))
        return;
    snprintf(reading->missed, sizeof(reading->missed), "%s", path);
    reading->cause = cause;
}

/* Whether `count` is below its bound. */
static bool has_room(struct reading *reading, const char *path, size_t count, size_t most)
{
    if (count >= most)
        miss(reading, path,
             (struct error){.message = "there are too many files, users or aliases"});
    return count < most;
}

static bool read_whole(struct reading *reading, const char *path, struct buffer *content)
{
    struct error cause;

    if (hazards_read(reading->pid, path, content, &cause))
        return true;
    miss(reading, path, cause);
    return false;
}

static bool may_have_setuid_sudo(pid_t pid)
{
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        AUTO_CLOSE int program = hazards_locate(pid, programs[i], &status);

        if (program >= 0 ? S_ISREG(status.st_mode) && status.st_mode & S_ISUID
                         : !path_is_absent(errno) && (pid || errno != EACCES))
            return true;
    }
    return false;
}

/* passwd(5) and group(5) both start "NAME:PASSWORD:ID:"; then come the gid, or the members. */
struct record {
    struct cursor name, password, id, fourth;
};

static bool take_record(struct cursor *text, struct record *record)
{
    struct cursor line;

    while (cursor_take_field(text, '\n', &line)) {
        if (cursor_take_until(&line, ':', &record->name) &&
            cursor_take_until(&line, ':', &record->password) &&
            cursor_take_until(&line, ':', &record->id)) {
            record->fourth = line;
            cursor_take_until(&line, ':', &record->fourth);
            return true;
        }
    }
    return false;
}

static bool is_root(struct cursor user)
{
    return cursor_equals(user, "root") || cursor_equals(user, "#0");
}

/* A member of the group (a name, or "#GID") other than root. account.h reads only our own files. */
static bool find_member(const struct reading *reading, struct cursor name, struct cursor *member)
{
    struct cursor groups = buffer_view(&reading->group), users = buffer_view(&reading->passwd);
    bool is_id = cursor_skip_prefix(&name, "#");
    struct record group, user;

    do {
        if (!take_record(&groups, &group))
            return false;
    } while (!cursor_same(is_id ? group.id : group.name, name));
    while (cursor_take_field(&group.fourth, ',', member))
        if (member->length > 0 && !is_root(*member))
            return true;
    while (take_record(&users, &user)) {
        *member = user.name;
        if (cursor_same(user.fourth, group.id) && !cursor_equals(user.id, "0"))
            return true;
    }
    return false;
}

/* One line for a rule, which names the first user that it is a hazard for. */
static bool add_grant(struct reading *reading, const char *path, struct cursor users)
{
    struct cursor user;

    while (reading->lines->count < reading->line_limit && cursor_take_field(&users, ',', &user)) {
        user = cursor_trim(user);
        if (is_root(user) || cursor_skip_prefix(&user, "!") ||
            !has_room(reading, path, reading->lookups++, LOOKUPS_MAX) ||
            (cursor_skip_prefix(&user, "%") && !find_member(reading, user, &user)))
            continue;
        if (cursor_equals(user, "ALL"))
            user = cursor_from_string("every user");
        user = cursor_take_up_to(&user, LOGIN_NAME_MAX);
        return hazards_add(reading->lines,
                           "%s gives %.*s full sudo, which can take the fence down; remove that "
                           "rule, or narrow it to the one command that is needed",
                           path, CURSOR_PRINT(user));
    }
    return true;
}

static bool add_file(struct reading *reading, const char *path)
{
    return strings_contain(&reading->files, path) ||
           !has_room(reading, path, reading->files.count, FILES_MAX) ||
           strings_add(&reading->files, path);
}

/* sudo skips the names that editors and package managers leave behind. */
static int is_included(const struct dirent *entry)
{
    struct cursor name = cursor_from_string(entry->d_name);

    return !cursor_contains(name, '.') && !cursor_skip_suffix(&name, "~");
}

static bool add_folder(struct reading *reading, const char *path)
{
    struct stat status;
    AUTO_CLOSE int folder = hazards_locate(reading->pid, path, &status);
    AUTO_FREE struct dirent **entries = NULL;
    int count = folder < 0 ? -1 : scandirat(folder, ".", &entries, is_included, alphasort);
    char file[PATH_MAX + NAME_MAX + 1];
    bool has_memory = true;

    if (count < 0 && !path_is_absent(errno))
        miss(reading, path, hazards_cause(errno));
    for (int i = 0; i < count; i++) {
        snprintf(file, sizeof(file), "%s/%s", path, entries[i]->d_name);
        has_memory = has_memory && add_file(reading, file);
        free(entries[i]);
    }
    return has_memory;
}

static bool include(struct reading *reading, const char *from, struct cursor name, bool is_folder)
{
    char folder[PATH_MAX] = "", path[PATH_MAX];

    if (!cursor_skip_prefix(&name, "/"))
        path_parent(from, folder);
    if (!has_room(reading, from, reading->lookups++, LOOKUPS_MAX))
        return true;
    if (snprintf(path, sizeof(path), "%s/%.*s", folder, CURSOR_PRINT(name)) < PATH_MAX)
        return is_folder ? add_folder(reading, path) : add_file(reading, path);
    miss(reading, from, hazards_cause(ENAMETOOLONG));
    return true;
}

static bool add_aliases(struct reading *reading, const char *path, struct cursor definitions)
{
    struct cursor name;
    char text[NAME_MAX];

    while (sudoers_take_alias(&definitions, &reading->aliases, &name))
        if (!cursor_to_string(name, text, sizeof(text)))
            miss(reading, path, hazards_cause(ENAMETOOLONG));
        else if (!strings_contain(&reading->aliases, text) &&
                 has_room(reading, path, reading->aliases.count, ALIASES_MAX) &&
                 !strings_add(&reading->aliases, text))
            return false;
    return true;
}

static bool read_line(struct reading *reading, const char *path, struct cursor line)
{
    struct cursor subject;
    enum sudoers_kind kind = sudoers_parse_line(line, &reading->aliases, &subject);

    switch (kind) {
    case SUDOERS_INCLUDE:
    case SUDOERS_INCLUDE_FOLDER:
        return include(reading, path, subject, kind == SUDOERS_INCLUDE_FOLDER);
    case SUDOERS_ALIAS_OF_ALL:
        return add_aliases(reading, path, subject);
    case SUDOERS_GRANT_OF_ALL:
        return add_grant(reading, path, subject);
    default:
        return true;
    }
}

static bool read_file(struct reading *reading, const char *path)
{
    AUTO_BUFFER struct buffer content = buffer_make(FILE_SIZE_MAX);
    AUTO_BUFFER struct buffer line = buffer_make(2 * FILE_SIZE_MAX);
    struct cursor text;

    if (!read_whole(reading, path, &content))
        return true;
    for (text = buffer_view(&content); sudoers_take_line(&text, &line);)
        if (line.failed || !read_line(reading, path, buffer_view(&line)))
            return false;
    return true;
}

/* An alias may be used before it is defined, so they are read again while that finds a new one. */
static bool read_files(struct reading *reading)
{
    size_t lines_before = reading->lines->count, known;
    unsigned rounds = 0;

    do {
        known = reading->aliases.count;
        reading->lookups = 0;
        for (size_t i = 0; i < reading->files.count; i++)
            if (!read_file(reading, reading->files.items[i]))
                return false;
    } while (reading->aliases.count > known && reading->lines->count == lines_before &&
             has_room(reading, SUDOERS, ++rounds, ROUNDS_MAX));
    return true;
}

static bool add_administrators(struct reading *reading)
{
    struct cursor member;

    for (size_t i = 0; i < ARRAY_SIZE(administrators); i++)
        if (find_member(reading, cursor_from_string(administrators[i]), &member) &&
            !hazards_add(reading->lines,
                         "%.*s is in the group %s, whose full sudo can take the fence down; remove "
                         "that user from the group",
                         CURSOR_PRINT(member), administrators[i]))
            return false;
    return true;
}

bool hazards_find_sudo(const struct hazard_scope *scope, struct strings *lines)
{
    CLEANUP(reading_free)
    struct reading reading = {.pid = scope->pid,
                              .passwd = buffer_make(FILE_SIZE_MAX),
                              .group = buffer_make(FILE_SIZE_MAX),
                              .lines = lines,
                              .line_limit = lines->count + LINES_MAX};
    size_t count_before = lines->count;

    /* On an island, root is held like anyone else unless it can leave the namespace. */
    if (!may_have_setuid_sudo(scope->pid) ||
        (!scope->pid && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) ||
        (scope->is_island && !(hazards_bounding_set(scope->pid) & CAPABILITY_BIT(CAP_SYS_ADMIN))))
        return true;
    read_whole(&reading, "/etc/passwd", &reading.passwd);
    read_whole(&reading, "/etc/group", &reading.group);
    if (!add_file(&reading, SUDOERS) || !read_files(&reading) ||
        (reading.is_partial && lines->count == count_before && !add_administrators(&reading)))
        return false;
    /* Only root may read the rules, on every machine, so for other users the groups must do. */
    if (reading.cause.code == EACCES && !scope->pid && geteuid() != 0)
        return true;
    return !reading.missed[0] || lines->count > count_before ||
           hazards_add_unknown(lines, "sudo's rules", reading.missed, &reading.cause);
}
