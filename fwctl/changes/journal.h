/*
 * All that one apply or undo does, written down before any of it is done. In a kept folder:
 *
 *     transaction/   the open one; without a journal it is only litter
 *         PHASE      the journal, which is renamed from phase to phase
 *         N          a copy of the real file that step N replaces or removes
 *     undo-1/ ...    the same folder of each apply that has not been undone
 */
#pragma once

#include "base/quote.h"
#include "launcher/changes/kept.h"

#define JOURNAL_OPEN_FOLDER "transaction"

struct version {
    mode_t mode; /* 0 for absent */
    uid_t uid;   /* -1 to leave it to the kernel, as is `gid` */
    gid_t gid;
    uint64_t size;
    uint64_t stamp; /* kept_stamp of a file that is known to be this version, or 0 */
    struct digest digest;
};

enum {
    STEP_UNLISTED = 1 << 0, /* no change of the sandbox's, so the base stays as it is */
    STEP_IGNORED = 1 << 1,  /* by git */
    STEP_PROTECTED = 1 << 2,
    STEP_CARRIED = 1 << 3, /* git's harmless settings; see harmless_carry */

    /* The conflicts. */
    STEP_EDITED = 1 << 4,
    STEP_NO_FOLDER = 1 << 5,  /* other steps need a folder here */
    STEP_IN_THE_WAY = 1 << 6, /* it is in a folder that a file or a link replaces */
    STEP_CONFLICT = STEP_EDITED | STEP_NO_FOLDER | STEP_IN_THE_WAY,
};

struct step {
    char *path;
    unsigned flags;
    unsigned origin; /* in an undo, the number of the step that it takes back */
    struct version from, to;
    struct version *base_from, *base_to; /* what the base has then, where it is not those two */
    struct buffer *texts; /* until they are staged: the carried text, and the held one */
};

enum journal_phase {
    JOURNAL_STAGING, /* no real file has changed */
    JOURNAL_STAGED,  /* any may have */
    JOURNAL_DONE,    /* all have */
};

struct journal {
    struct kept *kept;
    int folder; /* -1 until it is saved or loaded */
    enum journal_phase phase;

    uint64_t token; /* random, for the names of temporary files */
    uint64_t level; /* the N of the undo-N that it becomes, or that it takes back */
    bool is_undo;
    struct step *steps; /* by strcmp of their paths, once it is planned */
    size_t count;
    struct buffer refs; /* the plan of import.h */

    /* For the record. */
    bool is_forced;
    struct digest hash; /* waiting_hash, before */
    struct strings ref_names;
};

struct journal journal_make(struct kept *kept);
void journal_free(struct journal *journal);

/* NULL if memory runs out. */
struct step *journal_add(struct journal *journal, const char *path);

/* Searches the first `count` steps. */
struct step *journal_find(const struct journal *journal, size_t count, const char *path);

/* How many applies can be undone. */
uint64_t journal_levels(const struct kept *kept);

struct journal_name {
    char text[64];
};

struct journal_name journal_undo_folder(uint64_t level);

/* What it changes: "3 files". Folders count only if no file does. */
struct shown journal_describe(const struct journal *journal);

/* Makes the open folder. This and the next return once the disk has it. */
bool journal_save(struct journal *journal, struct error *error);
bool journal_advance(struct journal *journal, enum journal_phase phase, struct error *error);

/* The code ENOENT means that `folder` has no journal. */
bool journal_load(struct journal *journal, const char *folder, struct error *error);

/* The journal goes first, so that what a kill leaves is not taken for a whole. */
bool journal_remove(const struct kept *kept, const char *folder, struct error *error);

/* Reads a real file's version, with no link on the way. Sets errno on failure. */
bool version_read(const char *path, struct version *version);

/* Any two folders are the same. */
bool version_same(const struct version *a, const struct version *b);

/* A regular file, a link, or anything else that is no folder. */
static inline bool version_is_file(const struct version *version)
{
    return version->mode && !S_ISDIR(version->mode);
}

/* False for a step that only the base sees, or that only keeps a read-only folder's mode safe. */
static inline bool step_changes_anything(const struct step *step)
{
    return step->from.mode != step->to.mode || !version_same(&step->from, &step->to);
}
