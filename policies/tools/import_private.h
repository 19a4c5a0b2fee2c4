/* What the readers of each format share. */
#pragma once

#include "policies/tools/import.h"

/* What a tool means by the way that a host is written. */
enum import_dialect {
    IMPORT_DEEP_STAR = 1 << 0,  /* *.NAME is any depth below NAME */
    IMPORT_DOT = 1 << 1,        /* .NAME is NAME and all below it */
    IMPORT_SUBDOMAINS = 1 << 2, /* so are NAME and *.NAME */
    IMPORT_HTTPS = 1 << 3,      /* no port means 443 */
    IMPORT_ANY_PORT = 1 << 4,   /* no port means all of them */
};

struct importer {
    struct imported *import;
    struct error *error;
    const char *path;
    unsigned dialect;
    unsigned line;            /* for notes; 0 for one about the whole file */
    struct import_role *role; /* that takes allow rules, or NULL */
    size_t count;             /* of items, repeats included */
    bool has_default_ports;   /* some allow rule gave none */
    bool failed;              /* for want of memory */
};

/* Only the first of the same words for the same line is kept. */
void importer_note(struct importer *importer, const char *format, ...) PRINTF(2, 3);

/* Notes that `text`, which was meant for `list`, is left out, and what follows from that. */
void importer_skip(struct importer *importer, enum import_list list, struct cursor text,
                   const char *reason);

void importer_add(struct importer *importer, enum import_list list, const char *item);

/* Adds the rules for `text` in the dialect, or skips it. `port`, unless 0, is for one with none. */
void importer_add_host(struct importer *importer, enum import_list list, struct cursor text,
                       uint16_t port);

/* The list for hosts of which the file does not say whether it allows them. Notes a guess. */
enum import_list importer_sense(struct importer *importer);

/* Whether `text` holds one of the words, which have a | between them, in any case. */
bool importer_mentions(struct cursor text, const char *words);

/* Whether it is one of them, case and all. */
bool importer_is_among(struct cursor text, const char *words);

/* import_lists.c */
void import_regex(struct importer *importer, enum import_list list, struct cursor pattern,
                  uint16_t port);

bool import_list(struct importer *importer, struct cursor text);
bool import_hosts(struct importer *importer, struct cursor text);
bool import_tinyproxy(struct importer *importer, struct cursor text);

bool import_squid(struct importer *importer, struct cursor text);
bool import_shell(struct importer *importer, struct cursor text);

/* import_settings.c */
bool import_claude_code(struct importer *importer, struct cursor text);
bool import_gh_aw(struct importer *importer, struct cursor text);
bool import_harden_runner(struct importer *importer, struct cursor text);
bool import_sandbox_runtime(struct importer *importer, struct cursor text);
bool import_smokescreen(struct importer *importer, struct cursor text);
