/* Other tools' files on disk: reading one that the user named, and finding those of a project. */
#pragma once

#include "policies/tools/import.h"

/* Adds `path`, or standard input for "-", to `import`, and says each note. Fails if it adds
 * nothing. */
bool imports_read(const char *path, const char *format, struct imported *import,
                  struct error *error);

/*
 * Says what each such file of the working directory would grant, and how to carry it over, unless
 * it is among `carried`. Whoever wrote the project wrote these, so none counts until it is named.
 */
void imports_offer(const struct strings *carried, const char *policy_file);
