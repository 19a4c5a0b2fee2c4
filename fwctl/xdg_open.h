/* What this program does under the name xdg-open, in a sandbox whose policy has `browser`. */
#pragma once

/* Its exit status, which is the type of the supervisor's reply. The numbers are xdg-open(1)'s. */
enum {
    XDG_OPEN_DONE = 0,
    XDG_OPEN_USAGE = 1,
    XDG_OPEN_NO_OPENER = 3, /* the address is allowed, and the user may open it by hand */
    XDG_OPEN_REFUSED = 4,
};

int xdg_open_main(int argc, char **argv);
