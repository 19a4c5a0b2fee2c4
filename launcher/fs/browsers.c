/*
 * Chromium follows no variable and reads no bundle. It takes more roots from the enterprise policy
 * CACertificates, in any file of its folder of managed policies.
 */
#include <errno.h>
#include <unistd.h>

#include "base/base64.h"
#include "launcher/certs/roots.h"
#include "launcher/fs/steps.h"

/* To add a folder to /etc itself takes a mount for each entry, so that is only for a `program`. */
static const struct browser {
    const char *policy_file, *program;
} browsers[] = {
    {"/etc/chromium/policies/managed/fwctl.json", "/usr/bin/chromium"},
    {"/etc/opt/chrome/policies/managed/fwctl.json", "/opt/google/chrome"},
    {"/etc/opt/chrome_for_testing/policies/managed/fwctl.json", NULL},
};

static void add_policy(struct view *view, const struct browser *browser, struct cursor text)
{
    AUTO_RESOLVED_PATH struct resolved_path file;

    if (view_find(view, &file, "/", browser->policy_file) || file.problem != ENOENT ||
        !path_is_within(file.found, "/etc"))
        return;
    if (strcmp(file.found, "/etc") == 0 &&
        (!browser->program || access(browser->program, F_OK) < 0))
        return;
    if (etc_make_room(view, file.found))
        plan_add_bytes(&view->plan, MOUNT_TEXT, file.real, text);
}

void browsers_trust(struct view *view, struct cursor pem)
{
    AUTO_BUFFER struct buffer text = buffer_make(ROOTS_MAX);
    AUTO_BUFFER struct buffer der = buffer_make(ROOTS_MAX);

    roots_take_der(&pem, &der);
    buffer_append_string(&text, "{\"CACertificates\": [\"");
    base64_encode(buffer_view(&der), BASE64_STANDARD, &text);
    buffer_append_string(&text, "\"]}\n");
    view->plan.failed |= text.failed || der.failed;
    for (size_t i = 0; i < ARRAY_SIZE(browsers); i++)
        add_policy(view, &browsers[i], buffer_view(&text));
}
