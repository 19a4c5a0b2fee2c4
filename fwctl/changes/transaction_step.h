/*
 * What a transaction does to the real files. A step has a slot: a temporary name in the nearest
 * folder that outlasts the transaction. The new version is staged there, and then changes places
 * with the real file. How far a step has come is told from what the two names hold, so every call
 * but the first may be repeated, and none replaces what it does not recognise.
 *
 * Each works on one step. Failures with the code ESTALE mean that a real file has changed.
 */
#pragma once

#include "fwctl/changes/journal.h"

struct move {
    struct journal *journal;
    struct step *step;
    bool is_back; /* from the step's `to` to its `from` */
};

/* Copies the real file to the journal's folder, and the new version to the slot. */
bool step_stage(struct move move, struct error *error);

/* In this order, each for all steps: children first, parents first, and children first. */
bool step_remove(struct move move, struct error *error);
bool step_place(struct move move, struct error *error);
bool step_set_folder_mode(struct move move, struct error *error);

/* Empties the slot. What nobody asked to lose goes to step_rescue_folder first. */
bool step_clear(struct move move, struct error *error);

/* Enters the outcome in the base, in memory; and for carried settings, in tree/ and saved/. */
bool step_rebase(struct move move, struct error *error);

/* Returns once the disk has every slot and backup, and every folder that a step changes. */
bool steps_sync(struct journal *journal, struct error *error);

/* It lies outside the kept folder, so that `discard` leaves it. It may not exist. */
void step_rescue_folder(const struct journal *journal, char path[PATH_MAX]);
