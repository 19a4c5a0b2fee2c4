/* Stands in until import.c is there. */
#include "fwctl/changes/import.h"

#define WEAK __attribute__((weak))
WEAK bool import_prepare(UNUSED struct kept *k, UNUSED const struct commits *c, UNUSED struct import *i, UNUSED struct error *e) { return true; }
WEAK void import_free(UNUSED struct import *i) {}
WEAK bool import_forward(UNUSED const struct kept *k, UNUSED struct cursor p, UNUSED struct error *e) { return true; }
WEAK bool import_back(UNUSED const struct kept *k, UNUSED struct cursor p, UNUSED struct error *e) { return true; }
WEAK bool import_check_back(UNUSED const struct kept *k, UNUSED struct cursor p, UNUSED struct error *e) { return true; }
