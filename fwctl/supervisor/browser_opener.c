#include "fwctl/supervisor/browser_opener.h"

#include <unistd.h>

#include "base/fd.h"
#include "fwctl/supervisor/secret_vetting.h"
#include "launcher/signals.h"

enum {
    EXIT_CANNOT_RUN = 126
};

/* It takes the place of the first "%s" that ends an argument, or else comes last. */
static bool add_address(struct strings *words, const char *address)
{
    for (size_t i = 1; i < words->count; i++) {
        struct cursor word = cursor_from_string(words->items[i]);
        char *joined;

        if (!cursor_skip_suffix(&word, "%s"))
            continue;
        if (asprintf(&joined, "%.*s%s", CURSOR_PRINT(word), address) < 0)
            return false;
        free(words->items[i]);
        words->items[i] = joined;
        return true;
    }
    return strings_add(words, address);
}

/* `entry` has a word at least. */
static bool try_entry(struct opener *opener, const struct placement *placement, struct cursor entry,
                      struct error *error)
{
    struct cursor word;

    strings_free(&opener->arguments);
    while (cursor_take_word(&entry, &word))
        if (!strings_add_text(&opener->arguments, word))
            return error_no_memory(error);
    if (!secret_vet_command(placement, &opener->arguments, opener->program, error))
        error_wrap(error, "the host's opener");
    else if (access(opener->program, X_OK) < 0)
        error_set(error, "the host has no %s", opener->arguments.items[0]);
    else
        return true;
    return error_advise(error, "start fwctl with BROWSER set to a browser");
}

/* With a $BROWSER, xdg-open is not tried, since it would only run that. */
bool opener_find(struct opener *opener, const struct placement *placement, const char *address,
                 struct error *error)
{
    struct cursor list = cursor_from_string(getenv("BROWSER") ?: ""), entry;
    bool has_tried = false, has_found = false;

    while (!has_found && cursor_take_field(&list, ':', &entry)) {
        if (cursor_all(entry, byte_is_blank))
            continue;
        has_tried = true;
        has_found = try_entry(opener, placement, entry, error);
    }
    if (!has_tried)
        has_found = try_entry(opener, placement, cursor_from_string("xdg-open"), error);
    /* The vault has taken the secrets out of our environment. */
    return has_found && ((add_address(&opener->arguments, address) &&
                          secret_vet_environment(placement, &opener->environment)) ||
                         error_no_memory(error));
}

pid_t opener_start(const struct opener *opener)
{
    sigset_t all, before;
    pid_t pid;

    sigfillset(&all); /* or a signal to the child would wake our loop */
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0) {
        if (setsid() < 0 || chdir("/") < 0 || !fd_drop_standard() || !fd_close_others(NULL, 0))
            _exit(EXIT_CANNOT_RUN);
        signals_restore();
        execve(opener->program, opener->arguments.items, opener->environment.items);
        _exit(EXIT_CANNOT_RUN);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

void opener_free(struct opener *opener)
{
    strings_free(&opener->arguments);
    strings_free(&opener->environment);
}
