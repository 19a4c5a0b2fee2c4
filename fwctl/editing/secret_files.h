/* The files beneath the working directory that look like secrets, and that git does not track. */
#pragma once

#include "base/list.h"

/* Adds each as an entry for filesystem.hide, in order. False if there is no memory. */
bool secret_files_find(struct strings *entries);
