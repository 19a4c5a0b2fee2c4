/* DNS messages (RFC 1035): reading a client's question, and building our own reply to it. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/hostname.h"

enum {
    DNS_TYPE_A = 1,
    DNS_TYPE_CNAME = 5,
    DNS_TYPE_MX = 15,
    DNS_TYPE_TXT = 16,
    DNS_TYPE_AAAA = 28,
    DNS_TYPE_SRV = 33,
    DNS_CLASS_INTERNET = 1,
    DNS_WIRE_NAME_MAX = 255,
    DNS_UDP_MAX = 1232,
    DNS_TCP_MAX = 65535,
};

enum dns_code {
    DNS_NOERROR = 0,
    DNS_FORMERR = 1,
    DNS_SERVFAIL = 2,
    DNS_NXDOMAIN = 3,
    DNS_NOTIMP = 4,
    DNS_BADVERS = 16,
};

enum dns_parse {
    DNS_PARSE_DONE,
    DNS_PARSE_BAD_NAME,  /* a well-formed question, but not about a host name */
    DNS_PARSE_BAD_QUERY, /* reply with `fault` */
    DNS_PARSE_NO_QUERY,  /* too short for a header, or a reply: do not answer it */
};

struct dns_question {
    uint16_t id;
    uint16_t flags;
    enum dns_code fault;
    uint8_t wire_name[DNS_WIRE_NAME_MAX]; /* as it came: clients check that their case is echoed */
    uint8_t wire_length;                  /* 0 if it could not be read */
    struct hostname name;
    uint16_t type;
    uint16_t class;
    bool has_edns;
    uint16_t udp_size;
};

struct dns_reply {
    enum dns_code code;
    bool blocked;                    /* adds Extended Error 15 */
    const struct address *addresses; /* all of the family that was asked for */
    size_t address_count;
    uint32_t ttl;
    struct cursor records; /* a record list, which goes before the addresses */
};

/*
 * A record list is an answer as we keep it: the CNAMEs in order from the name that was asked for,
 * then the other records of the last one's target. Each is a type, a length and uncompressed data.
 */
void dns_records_append(struct buffer *records, uint16_t type, struct cursor data);
void dns_records_append_alias(struct buffer *records, const struct hostname *target);
bool dns_records_take(struct cursor *records, uint16_t *type, struct cursor *data);

enum dns_parse dns_parse_question(struct cursor message, struct dns_question *question);

/* The name as it came, with dots between its labels, for the log. */
void dns_format_wire_name(const struct dns_question *question, struct buffer *text);

/*
 * A reply that would pass `size` bytes has the truncation flag, and no answers but its addresses if
 * those fit: musl before 1.2.4 never asks again over TCP.
 */
void dns_build_reply(const struct dns_question *question, const struct dns_reply *reply,
                     size_t size, struct buffer *message);

/* "AAAA", or "TYPE99" for one without a name here. */
struct dns_type_text {
    char text[sizeof("TYPE65535")];
};

struct dns_type_text dns_format_type(uint16_t type);
