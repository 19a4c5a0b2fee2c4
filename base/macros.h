#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define UNUSED              __attribute__((unused))
#define MUST_CHECK          __attribute__((warn_unused_result))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
#define CLEANUP(function)   __attribute__((cleanup(function)))

#define AUTO_FREE CLEANUP(free_pointer)

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

/* Takes a pointer out of a variable that would otherwise free it. */
#define STEAL(variable)                                                                            \
    ({                                                                                             \
        __typeof__(variable) stolen = (variable);                                                  \
        (variable) = NULL;                                                                         \
        stolen;                                                                                    \
    })
