/*
 * A copy of this program for an image that may have another C library, or none. A static program is
 * copied as it is. A dynamic one takes its loader and libraries along, and a script starts it.
 */
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "fwctl/up/split.h"

enum {
    PROGRAM_MAX = 512 << 20
};

static const char script[] = "#!/bin/sh\n"
                             "unset LD_AUDIT LD_PRELOAD\n"
                             "lib=${0%/*}/lib\n"
                             "exec \"$lib/ld.so\" --library-path \"$lib\" \"$lib/fwctl\" \"$@\"\n";

struct copying {
    const char *folder;
    struct error *error;
};

static bool put(const char *folder, const char *name, struct cursor content, struct error *error)
{
    AUTO_BUFFER struct buffer present = buffer_make(content.length);
    AUTO_FREE char *path = folder_join(folder, name);

    if (!path)
        return error_no_memory(error);
    return (path_read(path, &present, error) && cursor_same(buffer_view(&present), content)) ||
           file_replace(path, content, 0755, error);
}

static bool copy(const char *source, const char *folder, const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer content = buffer_make(PROGRAM_MAX);

    return file_read(AT_FDCWD, source, &content, error) &&
           put(folder, name, buffer_view(&content), error);
}

/* The program itself and the vDSO have no path. */
static int on_library(struct dl_phdr_info *library, UNUSED size_t size, void *context)
{
    const struct copying *copying = context;
    const char *path = library->dlpi_name;

    return strchr(path, '/') &&
           !copy(path, copying->folder,
                 library->dlpi_addr == getauxval(AT_BASE) ? "ld.so" : path_name(path),
                 copying->error);
}

bool portable_export(const char *folder, struct error *error)
{
    AUTO_FREE char *lib = NULL;

    if (!getauxval(AT_BASE))
        return copy("/proc/self/exe", folder, "fwctl", error);
    lib = folder_join(folder, "lib");
    if (!lib)
        return error_no_memory(error);
    return file_make_folders(lib, 0755, error) &&
           (chmod(lib, 0755) == 0 || error_errno(error, "cannot set the mode of %s", lib)) &&
           dl_iterate_phdr(on_library, &(struct copying){lib, error}) == 0 &&
           copy("/proc/self/exe", lib, "fwctl", error) &&
           put(folder, "fwctl", cursor_from_string(script), error);
}
