/* Prints a patch or a listing: byte for byte, or on a terminal as safe, coloured and paged text. */
#pragma once

#include <stdio.h>

#include "launcher/changes/kept.h"

/* Copies `text` to standard output. It runs no pager that the workload could have written. */
bool pager_print(FILE *text, bool is_patch, const struct kept *kept, struct error *error);

/* Zero `is_in_hunks` and `is_binary` before the first line. */
struct rendering {
    bool has_colour;
    bool is_patch;
    bool is_in_hunks, is_binary;
};

/* Writes one line, given without its newline, as a terminal gets it. False if memory runs out. */
bool pager_render(struct rendering *rendering, struct cursor line, FILE *out);
