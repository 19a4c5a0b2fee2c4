#include "base/account.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

static bool find_user(const char *name, uid_t uid, struct account *account)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *entry;

    while (file && (entry = fgetpwent(file))) {
        if (name ? strcmp(entry->pw_name, name) != 0 : entry->pw_uid != uid)
            continue;
        account->uid = entry->pw_uid;
        account->gid = entry->pw_gid;
        snprintf(account->name, sizeof(account->name), "%s", entry->pw_name);
        snprintf(account->home, sizeof(account->home), "%s", entry->pw_dir ?: "");
        snprintf(account->shell, sizeof(account->shell), "%s", entry->pw_shell ?: "");
        return true;
    }
    return false;
}

/* Setting up a sandbox asks about its user several times. */
bool account_by_uid(uid_t uid, struct account *account)
{
    static struct account last;

    if ((!last.name[0] || last.uid != uid) && !find_user(NULL, uid, &last))
        return false;
    *account = last;
    return true;
}

bool account_by_name(const char *name, struct account *account)
{
    return find_user(name, 0, account);
}

bool account_group_by_name(const char *name, gid_t *gid)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/group", "re");
    const struct group *entry;

    while (file && (entry = fgetgrent(file))) {
        if (strcmp(entry->gr_name, name) == 0) {
            *gid = entry->gr_gid;
            return true;
        }
    }
    return false;
}

size_t account_groups(const char *user, gid_t *groups, size_t capacity)
{
    CLEANUP(close_file) FILE *file = fopen("/etc/group", "re");
    const struct group *entry;
    size_t count = 0;

    while (file && (entry = fgetgrent(file)))
        for (char **member = entry->gr_mem; member && *member; member++)
            if (count < capacity && strcmp(*member, user) == 0)
                groups[count++] = entry->gr_gid;
    return count;
}
