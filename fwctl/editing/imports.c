#include "fwctl/editing/imports.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/say.h"
#include "policies/load/loader.h"

enum {
    SHOWN_MAX = 40, /* items of each list */
};

static bool is_users_settings(int fd)
{
    AUTO_FREE char *home = folder_home();
    char path[PATH_MAX];
    struct stat given, users;

    return home && path_join(home, ".claude/settings.json", path) && stat(path, &users) == 0 &&
           fstat(fd, &given) == 0 && given.st_dev == users.st_dev && given.st_ino == users.st_ino;
}

bool imports_read(const char *path, const char *format, struct imported *import,
                  struct error *error)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(POLICY_BYTES_MAX);
    bool is_input = strcmp(path, "-") == 0;
    AUTO_CLOSE int fd = is_input ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    size_t said = import->notes.count;

    if ((!is_input && fd < 0) || !fd_read_all(is_input ? STDIN_FILENO : fd, &bytes))
        return errno == EFBIG
                   ? error_set(error, "%s passes the limit of %d MiB; import it in parts", path,
                               POLICY_BYTES_MAX >> 20)
                   : error_errno(error, "cannot read %s", path);
    import->is_users = is_users_settings(is_input ? STDIN_FILENO : fd);
    if (!import_read(path, buffer_view(&bytes), format, import, error))
        return error_wrap(error, "%s", path);
    for (; said < import->notes.count; said++)
        say("%s: %s", path, import->notes.items[said]);
    return import->had_items || import->is_read_only ||
           error_set(error,
                     "%s: read as %s, it has nothing to carry over; --format chooses another", path,
                     import->format);
}

static void say_items(const char *key, const char *name, const struct strings *items)
{
    for (size_t i = 0; i < MIN(items->count, SHOWN_MAX); i++)
        say("  + %s%s: %s", key, name, items->items[i]);
    if (items->count > SHOWN_MAX)
        say("  + %s%s: %zu more", key, name, items->count - SHOWN_MAX);
}

static void offer(const char *path, const char *needed, const char *policy_file)
{
    AUTO_BUFFER struct buffer bytes = buffer_make(POLICY_BYTES_MAX);
    AUTO_IMPORT struct imported import = {0};
    struct error error;

    if (!path_read(path, &bytes, &error) || (needed && !strstr(buffer_string(&bytes), needed)))
        return;
    if (!import_read(path, buffer_view(&bytes), NULL, &import, &error)) {
        say("cannot import %s: %s", path, error.message);
        return;
    }
    if (import_count(&import) == 0)
        return;
    say("found %s (%s), and took nothing from it; it would add:", path, import.format);
    for (enum import_list list = 0; list < IMPORT_LISTS; list++)
        say_items(import_key(list), "", &import.lists[list]);
    for (size_t i = 0; i < import.role_count; i++)
        say_items("roles.", import.roles[i].name, &import.roles[i].allow);
    say("  to carry it over: fwctl init --force --import %s%s%s", path,
        policy_file ? " --policy " : "", policy_file ?: "");
}

/* The name goes into a command that the user may paste. */
static bool is_plain(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || strchr("./_-", byte);
}

void imports_offer(const struct strings *carried, const char *policy_file)
{
    static const char *const places[][2] = {
        /* a glob, and text that the file must hold */
        {"{,.devcontainer/,.devcontainer/*/,scripts/}*firewall*.sh"},
        {".claude/settings{,.local}.json"},
        {"{.,}srt-settings.json"},
        {".github/workflows/*.y{,a}ml", "allowed-endpoints:"},
        {".github/workflows/*.md", "\nnetwork:"},
        {"{,*/,.devcontainer/,.devcontainer/*/}squid.conf"},
        {"{,*/}{acl,*smokescreen*}.y{,a}ml", "allowed_domains"},
        {"{,.devcontainer/,.devcontainer/*/,proxy/,squid/,tinyproxy/}"
         "{allowlist,whitelist,blocklist,{allowed,blocked}[-_]{domains,hosts}}{,.txt,.conf}"},
        {"{,.devcontainer/}tinyproxy{/,.,-}filter"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        glob_t found = {0};

        glob(places[i][0], GLOB_BRACE, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            if (!strings_contain(carried, found.gl_pathv[j]) &&
                cursor_all(cursor_from_string(found.gl_pathv[j]), is_plain))
                offer(found.gl_pathv[j], places[i][1], policy_file);
        globfree(&found);
    }
}
