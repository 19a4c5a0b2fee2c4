#include "launcher/limits.h"

#include "base/json.h"

struct limits {
    const struct launch *launch;
};

struct limits *limits_create(const struct launch *launch, UNUSED struct strings *leftovers,
                             struct error *error)
{
    struct limits *limits = calloc(1, sizeof(*limits));

    if (!limits)
        error_no_memory(error);
    else
        limits->launch = launch;
    return limits;
}

bool limits_admit(UNUSED struct limits *limits, UNUSED pid_t init, UNUSED struct error *error)
{
    return true;
}

bool limits_apply(UNUSED const struct limits *limits, const struct limits_policy *policy,
                  struct error *error)
{
    return !(policy->memory || policy->millicpus || policy->pids || policy->file_size ||
             policy->open_files || policy->cpu_time_ms) ||
           error_set(error, "this build cannot enforce that limit");
}

void limits_describe(UNUSED const struct limits *limits, UNUSED struct cursor status,
                     UNUSED struct buffer *json)
{
}

static uint64_t milliseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_usec / 1000;
}

void limits_finish(UNUSED struct limits *limits, UNUSED int exit_code, const struct rusage *usage,
                   struct buffer *json)
{
    if (!usage)
        return;
    json_add_number(json, "cpu_ms", milliseconds(usage->ru_utime) + milliseconds(usage->ru_stime));
    json_add_number(json, "peak_memory_bytes", (uint64_t)usage->ru_maxrss * 1024);
    json_add_number(json, "bytes_written", (uint64_t)usage->ru_oublock * 512);
}

void limits_free(struct limits *limits)
{
    free(limits);
}
