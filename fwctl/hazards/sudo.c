/* Users whom sudo lets run every command, and so `fwctl down`. */
#include <dirent.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "fwctl/hazards/private.h"
#include "launcher/path.h"

/* The workload may have written these files, so the work that they can cause is bounded. */
enum {
    FILES_MAX = 256,
    FILE_SIZE_MAX = 1 << 20,
    ALIASES_MAX = 64,
    LOOKUPS_MAX = 256,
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
    size_t lookups;  /* of users, groups and included paths */
    bool is_partial; /* some file could not be read */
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

static bool has_setuid_sudo(pid_t pid)
{
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        AUTO_CLOSE int program = hazards_locate(pid, programs[i], &status);

        if (program >= 0 && S_ISREG(status.st_mode) && status.st_mode & S_ISUID)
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

static bool is_same(struct cursor a, struct cursor b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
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
    } while (!is_same(is_id ? group.id : group.name, name));
    while (cursor_take_field(&group.fourth, ',', member))
        if (member->length > 0 && !is_root(*member))
            return true;
    while (take_record(&users, &user)) {
        *member = user.name;
        if (is_same(user.fourth, group.id) && !cursor_equals(user.id, "0"))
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
        if (is_root(user) || cursor_skip_prefix(&user, "!") || reading->lookups++ >= LOOKUPS_MAX ||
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
    reading->is_partial |= reading->files.count == FILES_MAX;
    return reading->files.count == FILES_MAX || strings_contain(&reading->files, path) ||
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
    int count = folder < 0 ? 0 : scandirat(folder, ".", &entries, is_included, alphasort);
    char file[PATH_MAX + NAME_MAX + 1];
    bool has_memory = true;

    reading->is_partial |= count < 0;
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
    if (reading->lookups++ >= LOOKUPS_MAX ||
        snprintf(path, sizeof(path), "%s/%.*s", folder, CURSOR_PRINT(name)) >= PATH_MAX)
        return true;
    return is_folder ? add_folder(reading, path) : add_file(reading, path);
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
        return reading->aliases.count == ALIASES_MAX ||
               strings_add_text(&reading->aliases, subject);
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

    if (!hazards_read(reading->pid, path, &content)) {
        reading->is_partial = true;
        return true;
    }
    for (text = buffer_view(&content); sudoers_take_line(&text, &line);)
        if (line.failed || !read_line(reading, path, buffer_view(&line)))
            return false;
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
    if (!has_setuid_sudo(scope->pid) ||
        (!scope->pid && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) ||
        (scope->is_island && !(hazards_bounding_set(scope->pid) & CAPABILITY_BIT(CAP_SYS_ADMIN))))
        return true;
    hazards_read(scope->pid, "/etc/passwd", &reading.passwd);
    hazards_read(scope->pid, "/etc/group", &reading.group);
    if (!add_file(&reading, "/etc/sudoers"))
        return false;
    for (size_t i = 0; i < reading.files.count; i++)
        if (!read_file(&reading, reading.files.items[i]))
            return false;
    reading.is_partial |= reading.lookups > LOOKUPS_MAX;
    return !reading.is_partial || lines->count > count_before || add_administrators(&reading);
}
