/* What an address is, whatever the policy says. */
#pragma once

#include "base/address.h"

/* The length of a prefix that holds one address. */
enum {
    PREFIX_SINGLE = 128
};

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,
    ADDRESS_GUARDED, /* link-local, or a cloud's metadata service */
    ADDRESS_LOOPBACK,
    ADDRESS_UNUSABLE, /* unspecified, multicast or broadcast */
};

/* Finds the IPv4 address within a NAT64 or 6to4 one; false for any other. */
bool address_embedded(const struct address *address, struct address *embedded);

/* A NAT64 or 6to4 address has the class of the IPv4 address within it. */
enum address_class address_classify(const struct address *address);

/* The class of the narrowest special range that holds all of `prefix`, else ADDRESS_PUBLIC. */
enum address_class prefix_classify(const struct prefix *prefix);

/* 127.0.0.0/8 or ::1 itself. A NAT64 or 6to4 address that holds one is a translator's loopback. */
bool address_is_host_loopback(const struct address *address);
