#include "fwctl/supervisor/listening.h"

enum {
    USUAL_METRICS_PORT = 9090
};

bool listening_parse(const char *flag, const char *text, uint16_t usual_port,
                     struct endpoint *endpoint, struct error *error)
{
    struct cursor whole = cursor_from_string(text), host = whole;

    if (endpoint_parse(whole, 0, endpoint) && endpoint->port)
        return true;
    *endpoint = (struct endpoint){0};
    if (cursor_skip_suffix(&host, ":0") &&
        (cursor_skip_prefix(&host, "[") ? cursor_skip_suffix(&host, "]")
                                        : !cursor_contains(host, ':')) &&
        address_parse(host, &endpoint->address))
        return true;
    return error_set(error, "%s \"%s\": give an address and a port, as in 127.0.0.1:%u or [::]:%u",
                     flag, text, usual_port, usual_port);
}

bool listening_parse_metrics(const char *text, struct endpoint *endpoint, struct error *error)
{
    return listening_parse("--metrics", text, USUAL_METRICS_PORT, endpoint, error);
}

bool listening_open_metrics(struct supervisor *supervisor, struct error *error)
{
    struct placement *placement = &supervisor->placement;
    struct endpoint endpoint;

    if (!supervisor->config.metrics)
        return true;
    if (!listening_parse_metrics(supervisor->config.metrics, &endpoint, error))
        return false;
    if (!sockets_listen_openly(&supervisor->fence.descriptors, DESCRIPTOR_METRICS, &endpoint, false,
                               error))
        return error_advise(error, "choose another place with --metrics");
    snprintf(placement->metrics_url, sizeof(placement->metrics_url), "http://%s/metrics",
             endpoint_format(&endpoint).text);
    return true;
}
