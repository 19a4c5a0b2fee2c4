/*
 * The credentials in a request to a secret's host. Its placeholder may pass, and is replaced. Any
 * other could be an intruder's own, which would make an allowed host a place to send things.
 */
#pragma once

#include "policies/decide.h"
#include "proxy/auth/redactor.h"
#include "proxy/wire/http_head.h"

struct credentials {
    const struct secrets *secrets;
    const struct host *host;
    uint16_t port;
    struct cursor keyring;
};

/* These name, in our own spelling, where a credential that is no placeholder is; or give NULL. */
const char *credentials_find_foreign_field(const struct credentials *credentials,
                                           const struct http_request *request);
const char *credentials_find_parameter(const struct http_request *request);

/* The next secret whose placeholder is in its own header, or NULL. `*place` starts at 0. */
const struct secret *credentials_next_carried(const struct credentials *credentials,
                                              const struct http_request *request, size_t *place);

/* Adds the host's values, and the Basic credentials that `request` will have once it is filled. */
void credentials_list_values(const struct credentials *credentials,
                             const struct http_request *request, struct redactor *redactor);

/* Why a secret that the request needs has no value, as words to follow "METHOD PATH"; or NULL.
 * They are good until the next call. */
const char *credentials_find_fault(const struct credentials *credentials,
                                   const struct http_request *request);

/* A write_value for struct http_rewrite. It takes a struct credentials, and puts each secret in its
 * own header. */
void credentials_write_value(const void *context, struct cursor name, struct cursor value,
                             struct buffer *head);
