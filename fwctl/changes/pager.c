#include "fwctl/changes/pager.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/changes/patch.h"
#include "fwctl/say.h"
#include "launcher/changes/git.h"
#include "launcher/signals.h"

#define BOLD   "\033[1m"
#define RED    "\033[31m"
#define GREEN  "\033[32m"
#define YELLOW "\033[33m"
#define CYAN   "\033[36m"
#define PLAIN  "\033[m"

enum {
    PIECE_BYTES = 4096
};

static bool starts_with(struct cursor line, const char *text)
{
    return cursor_skip_prefix(&line, text);
}

/* "" for none; NULL for a line of a binary patch's data, which nobody can read. */
static const char *colour_in_patch(struct rendering *rendering, struct cursor line)
{
    if (starts_with(line, "#"))
        return YELLOW;
    if (starts_with(line, "diff --git "))
        rendering->is_in_hunks = rendering->is_binary = false;
    if (rendering->is_binary)
        return starts_with(line, "literal ") || starts_with(line, "delta ") ? "" : NULL;
    rendering->is_binary = cursor_equals(line, "GIT binary patch");
    if (starts_with(line, "@@")) {
        rendering->is_in_hunks = true;
        return CYAN;
    }
    if (!rendering->is_in_hunks)
        return BOLD;
    return starts_with(line, "+") ? GREEN : starts_with(line, "-") ? RED : "";
}

static const char *colour_in_listing(struct cursor line)
{
    if (starts_with(line, "added") || starts_with(line, "deleted"))
        return starts_with(line, "added") ? GREEN : RED;
    return starts_with(line, "modified") ? "" : YELLOW;
}

/* Whole characters, up to a tab or a bound: one line may be a whole file. */
static struct cursor take_piece(struct cursor *line)
{
    struct cursor rest = *line;

    while (line->length - rest.length < PIECE_BYTES && !starts_with(rest, "\t") &&
           (cursor_take_utf8(&rest, &(uint32_t){0}) || cursor_skip(&rest, 1)))
        continue;
    return cursor_take_up_to(line, line->length - rest.length);
}

bool pager_render(struct rendering *rendering, struct cursor line, FILE *out)
{
    AUTO_BUFFER struct buffer safe = buffer_make(8 * PIECE_BYTES);
    bool is_aside = cursor_skip_prefix(&line, PATCH_ASIDE);
    const char *colour =
        rendering->is_patch ? colour_in_patch(rendering, line) : colour_in_listing(line);

    if (!colour)
        return true;
    if (is_aside)
        fputs(rendering->has_colour ? YELLOW PATCH_ASIDE PLAIN : PATCH_ASIDE, out);
    if (rendering->has_colour)
        fputs(colour, out);
    while (!cursor_at_end(&line)) {
        say_append_safely(&safe, take_piece(&line));
        if (cursor_skip_prefix(&line, "\t"))
            buffer_append_u8(&safe, '\t');
        fputs(buffer_string(&safe), out);
        buffer_consume(&safe, buffer_length(&safe));
    }
    fputs(rendering->has_colour && colour[0] ? PLAIN "\n" : "\n", out);
    return !safe.failed;
}

static bool render_all(FILE *text, bool is_patch, FILE *out, struct error *error)
{
    struct rendering rendering = {
        .has_colour =
            !(getenv("NO_COLOR") ?: "")[0] && strcmp(getenv("TERM") ?: "dumb", "dumb") != 0,
        .is_patch = is_patch,
    };
    AUTO_FREE char *bytes = NULL;
    size_t size = 0;

    for (ssize_t length; !ferror(out) && (length = getline(&bytes, &size, text)) > 0;) {
        struct cursor line = cursor_make(bytes, (size_t)length);

        cursor_skip_suffix(&line, "\n");
        if (!pager_render(&rendering, line, out))
            return error_no_memory(error);
    }
    return ferror(out) || feof(text) || error_errno(error, "cannot read the patch back");
}

/* The shell reads `rest`, which follows the program's name in $PAGER. */
static _Noreturn void execute(const char *program, const char *rest, int input)
{
    char *script;

    signals_restore();
    /* The caller's folder and PATH may hold the workload's files. */
    if (dup2(input, STDIN_FILENO) >= 0 && chdir("/") == 0 &&
        setenv("PATH", "/usr/local/bin:/usr/bin:/bin", true) == 0 &&
        setenv("LESS", "FRX", false) == 0 && setenv("LV", "-c", false) == 0 &&
        asprintf(&script, "trap : INT QUIT; \"$0\"%s", rest) >= 0)
        execl("/bin/sh", "sh", "-c", script, program, NULL);
    _exit(127);
}

static bool page(FILE *text, bool is_patch, const char *program, const char *rest,
                 struct error *error)
{
    int ends[2], status = 0;
    bool is_rendered;
    FILE *out;
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot run %s", program);
    /* The pager has the terminal until it ends, and need not read everything. */
    signal(SIGINT, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    out = fdopen(ends[1], "w");
    pid = out ? fork() : -1;
    if (pid == 0)
        execute(program, rest, ends[0]);
    fd_close(&ends[0]);
    is_rendered = pid > 0 ? render_all(text, is_patch, out, error)
                          : error_errno(error, "cannot run %s", program);
    if (out)
        fclose(out);
    else
        fd_close(&ends[1]);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return is_rendered && (status == 0 || error_set(error, "the pager, %s, failed", program));
}

static bool copy_bytes(FILE *text, struct error *error)
{
    char block[65536];
    size_t count;

    while ((count = fread(block, 1, sizeof(block), text)) > 0 && !ferror(stdout))
        fwrite(block, 1, count, stdout);
    return !ferror(text) || error_errno(error, "cannot read the patch back");
}

bool pager_print(FILE *text, bool is_patch, const struct kept *kept, struct error *error)
{
    struct cursor command = cursor_from_string(getenv("PAGER") ?: "less -R"), word;
    char name[PATH_MAX], program[PATH_MAX];

    if (!isatty(STDOUT_FILENO))
        return copy_bytes(text, error);
    if (cursor_take_word(&command, &word) && cursor_to_string(word, name, sizeof(name))) {
        if (git_find_program(kept, name, program))
            return page(text, is_patch, program, (const char *)command.data, error);
        if (getenv("PAGER"))
            say("PAGER is not used: there is no %s outside the folders that the sandbox could "
                "write",
                name);
    }
    return render_all(text, is_patch, stdout, error);
}
