/*
 * A tool of the build: writes the C source of seccomp_programs to the file that it is given.
 * Compiling the allowlist takes libseccomp some 15 ms, which each start would otherwise pay.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "launcher/seccomp/private.h"

static void write_program(FILE *source, enum seccomp_layer layer, bool nested)
{
    FILE *binary = tmpfile();
    scmp_filter_ctx filter;
    struct sock_filter step;
    unsigned count = 0;

    if (!binary)
        err(EXIT_FAILURE, "cannot make a temporary file");
    errno = -seccomp_build(&filter, layer, nested);
    if (errno == 0)
        errno = -seccomp_export_bpf(filter, fileno(binary));
    if (errno != 0 || fseek(binary, 0, SEEK_SET) < 0)
        err(EXIT_FAILURE, "cannot compile the filter");
    seccomp_release(filter);

    fprintf(source, "[%d][%d] = {.filter = (struct sock_filter *)(const struct sock_filter[]){\n",
            nested, layer);
    for (; fread(&step, sizeof(step), 1, binary) == 1; count++)
        fprintf(source, "    {%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
    fprintf(source, "}, .len = %u},\n", count);
    if (ferror(binary) || count == 0 || count > BPF_MAXINSNS)
        errx(EXIT_FAILURE, "cannot use a program of %u instructions", count);
    fclose(binary);
}

int main(int argc, char **argv)
{
    FILE *source;

    if (argc != 2)
        errx(EXIT_FAILURE, "usage: filter_export FILE");
    source = fopen(argv[1], "w");
    if (!source)
        err(EXIT_FAILURE, "cannot open %s", argv[1]);
    fputs("#include \"launcher/seccomp/private.h\"\n"
          "const struct sock_fprog seccomp_programs[2][SECCOMP_LAYERS] = {\n",
          source);
    for (enum seccomp_layer layer = 0; layer < SECCOMP_LAYERS; layer++) {
        write_program(source, layer, false);
        write_program(source, layer, true);
    }
    fputs("};\n", source);
    if (ferror(source) || fclose(source) != 0)
        err(EXIT_FAILURE, "cannot write %s", argv[1]);
    return EXIT_SUCCESS;
}
