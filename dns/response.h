/* Reads what an upstream server sent in response to a query of ours. */
#pragma once

#include "dns/upstream.h"

enum dns_response {
    DNS_RESPONSE_UNRELATED, /* not about this question: wait on */
    DNS_RESPONSE_TRUNCATED,
    DNS_RESPONSE_NOT_UNDERSTOOD, /* RFC 6891 §7: the server may not know EDNS */
    DNS_RESPONSE_FAILED,
    DNS_RESPONSE_FINAL, /* `result` is filled in */
};

/*
 * `question` is the query's question section. The caller has matched the id. `records`, which is
 * empty, gets the record list that the result points to.
 */
enum dns_response dns_read_response(struct cursor message, struct cursor question,
                                    struct upstream_result *result, struct buffer *records);
