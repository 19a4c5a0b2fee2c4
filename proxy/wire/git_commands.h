/*
 * What precedes the pack of a push (gitprotocol-pack(5), "Reference Update Request"). Anything that
 * two servers could read differently is refused.
 *
 *     *shallow (1*command | certificate) flush [*option flush]
 */
#pragma once

#include "base/buffer.h"

enum {
    GIT_COMMANDS_MAX = 128 * 1024, /* bytes, once inflated */
    GIT_REF_MAX = 1024,
};

enum git_commands_state {
    GIT_AT_START,
    GIT_IN_COMMANDS,
    GIT_IN_CERTIFICATE_HEAD,
    GIT_IN_CERTIFICATE_COMMANDS,
    GIT_IN_SIGNATURE,
    GIT_AFTER_CERTIFICATE,
    GIT_IN_OPTIONS,
    GIT_AT_PACK,
    GIT_AT_END, /* of git's probe, which is a flush alone; nothing may follow */
    GIT_INVALID,
};

struct git_commands {
    enum git_commands_state state;
    struct buffer refs;    /* a line for each; as in a refspec, ":" before a ref deletes it */
    struct buffer options; /* a line for each */
    bool wants_report, wants_side_band, has_options;

    struct buffer pending; /* a part of a pkt-line */
    size_t length, id_length;
    struct z_stream_s *gzip; /* or NULL */
};

/* It must be freed even if this fails, for lack of memory. */
bool git_commands_init(struct git_commands *commands, bool is_gzip);
void git_commands_free(struct git_commands *commands);

/* Takes the next bytes of the body. PARSE_DONE once the pack is next; a probe stays PARSE_MORE. */
enum parse git_commands_feed(struct git_commands *commands, struct cursor bytes);

/* Appends `text` as one pkt-line. */
void git_append_line(struct buffer *out, struct cursor text);

/* Appends `text` as pkt-lines of a side band. */
void git_append_band(struct buffer *out, uint8_t band, struct cursor text);
