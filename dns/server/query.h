/* One client's question, from its arrival to its reply, whatever carried it. */
#pragma once

#include "dns/wire.h"
#include "enforce/enforcer.h"

/* A transport embeds this in a struct of its own, and sets the first five members. */
struct dns_query {
    struct enforcer *enforcer;
    struct address client;
    struct client_socket socket;
    bool over_tcp;

    /*
     * Called once, and never before dns_query_start returns. `reply` is empty if there is none to
     * send. The query is not touched afterwards, so this may free it.
     */
    void (*finish)(struct dns_query *query, struct cursor reply);

    struct dns_question question;
    struct buffer reply;
    struct waiter waiter;
    bool is_allowed;
    bool went_upstream;
};

void dns_query_start(struct dns_query *query, struct cursor message);

/* Ends a query that has not finished, without calling `finish`. It is still logged. */
void dns_query_abandon(struct dns_query *query);

/* Answers it with SERVFAIL, if it is waiting for upstream. */
bool dns_query_give_up(struct dns_query *query);
