/* `fwctl doctor`: takes each real set-up step, and says what fails and how to mend it. */
#include "fwctl/doctor/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/json.h"
#include "base/landlock.h"
#include "base/privilege.h"
#include "dns/resolv_conf.h"
#include "fwctl/commands/commands.h"
#include "fwctl/firewall/fence.h"
#include "fwctl/firewall/netlink.h"
#include "fwctl/firewall/readback.h"
#include "fwctl/hazards/private.h"
#include "fwctl/layers.h"
#include "fwctl/logs/space.h"
#include "fwctl/say.h"
#include "launcher/apparmor.h"
#include "launcher/prepare.h"
#include "launcher/setup/setup.h"
#include "launcher/vm/vm.h"

enum grade {
    GRADE_OK,
    GRADE_WARN,
    GRADE_FAIL
};

static const char *const grade_names[] = {"ok", "warn", "FAIL"};

static const char *const capture_claims[CAPTURE_TRIALS] = {
    [CAPTURE_TCP_V4] = "TCP over IPv4 reaches the gate",
    [CAPTURE_TCP_V6] = "TCP over IPv6 reaches the gate",
    [CAPTURE_DNS] = "DNS reaches the gate",
    [CAPTURE_REJECTION] = "other UDP is rejected, and reported through NFLOG",
};

static const struct {
    int number;
    const char *name;
} up_capabilities[] = {
    {CAP_NET_ADMIN, "NET_ADMIN"}, {CAP_SETUID, "SETUID"}, {CAP_SETGID, "SETGID"}};

/* Docker's and systemd-resolved's, whose own upstream servers `up` finds and asks. */
static const struct address known_forwarders[] = {ADDRESS_V4(127, 0, 0, 11),
                                                  ADDRESS_V4(127, 0, 0, 53)};

static const struct prefix loopbacks[] = {{ADDRESS_V4(127, 0, 0, 0), ADDRESS_V4_PREFIX_LENGTH + 8},
                                          {ADDRESS_LOOPBACK_V6, 128}};

struct doctor {
    struct policy *policy; /* NULL if it does not load */
    bool in_container;
    struct trial capabilities, gate_uid, ruleset;
    bool can_run;
    bool has_failed;
    bool in_json;
};

enum {
    LINE_LIMIT = 16 << 20
};

static void begin_json(struct buffer *json, enum grade grade, const char *subject)
{
    json_open_object(json, NULL);
    json_add_string(json, "grade", grade == GRADE_FAIL ? "fail" : grade_names[grade]);
    json_add_string(json, "subject", subject);
}

static void print_json(struct doctor *doctor, struct buffer *json)
{
    json_close_object(json);
    if (json->failed)
        say("out of memory");
    else
        puts(buffer_string(json));
    doctor->has_failed |= json->failed;
}

static PRINTF(3, 4) void report(struct doctor *doctor, enum grade grade, const char *format, ...)
{
    AUTO_BUFFER struct buffer json = buffer_make(LINE_LIMIT);
    char line[4096], *message = line;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((uint8_t)*at < ' ' || *at == '\x7f')
            *at = '?';
    if (doctor->in_json) {
        begin_json(&json, grade, strsep(&message, ":"));
        json_add_string(&json, "message", message ? message + 1 : "");
        print_json(doctor, &json);
    } else {
        printf("%-4s  %s\n", grade_names[grade], line);
    }
    fflush(stdout);
    doctor->has_failed |= grade == GRADE_FAIL;
}

static void report_trial(struct doctor *doctor, const struct trial *trial, enum grade if_failed,
                         const char *subject, const char *claim)
{
    if (trial->has_passed)
        report(doctor, GRADE_OK, "%s: %s", subject, claim);
    else
        report(doctor, if_failed, "%s: tried whether %s: %s", subject, claim, trial->error.message);
}

static bool has_up_capabilities(struct error *error)
{
    char missing[64] = "";
    size_t length = 0;

    for (size_t i = 0; i < ARRAY_SIZE(up_capabilities); i++)
        if (!privilege_has(up_capabilities[i].number))
            length += (size_t)snprintf(missing + length, sizeof(missing) - length, "%s%s",
                                       length ? ", " : "", up_capabilities[i].name);
    return length == 0 ||
           error_set(error,
                     "it lacks %s; run `fwctl up` as root, and in a container add what is "
                     "lacking with --cap-add",
                     missing);
}

static void try_up(struct doctor *doctor)
{
    doctor->capabilities.has_passed = has_up_capabilities(&doctor->capabilities.error);
    if (!doctor->capabilities.has_passed)
        return;
    doctor->gate_uid.has_passed =
        doctor_try_gate_uid(&doctor->gate_uid.error) ||
        error_advise(&doctor->gate_uid.error, "give --gate-uid one that this user namespace maps");
    doctor->ruleset.has_passed = fence_check_shared(&doctor->ruleset.error);
}

static bool can_up(const struct doctor *doctor)
{
    return doctor->ruleset.has_passed;
}

static void check_policy(struct doctor *doctor, const struct options *options)
{
    struct error error;
    const struct policy *policy = doctor->policy = layers_load(options_layers(options), &error);

    if (policy)
        report(doctor, GRADE_OK, "policy: it loads (files: %zu, allow rules: %zu, deny rules: %zu)",
               policy->inputs.count, policy->network.allow_count, policy->network.deny_count);
    else
        report(doctor, GRADE_FAIL, "policy: %s", error.message);
}

static void append_list(struct buffer *line, const char *lead, const struct strings *names)
{
    for (size_t i = 0; i < names->count; i++) {
        buffer_append_string(line, i == 0 ? lead : ", ");
        buffer_append_printable(line, cursor_from_string(names->items[i]));
    }
}

/* JSON has each file of the table, even if the user has none. */
static void report_setup(void *context, const struct setup_item *item)
{
    AUTO_BUFFER struct buffer line = buffer_make(LINE_LIMIT);
    struct doctor *doctor = context;
    bool is_empty = item->files.count + item->carried.count + item->left_out.count == 0;

    if (doctor->in_json && (item->inside || !is_empty)) {
        begin_json(&line, GRADE_OK, "set-up");
        json_add_string(&line, "tool", item->tool);
        if (item->inside)
            json_add_string(&line, "inside", item->inside);
        json_add_strings(&line, "files", &item->files);
        json_add_strings(&line, "carried", &item->carried);
        json_add_strings(&line, "left_out", &item->left_out);
        json_add_number(&line, "not_understood", item->unread);
        print_json(doctor, &line);
    } else if (!is_empty) {
        append_list(&line, ", from ", &item->files);
        append_list(&line, "; carried: ", &item->carried);
        append_list(&line, "; left out: ", &item->left_out);
        if (item->unread > 0)
            buffer_printf(&line, "; left out, as not understood: %zu", item->unread);
        printf("%-4s  set-up: %s%s\n", grade_names[GRADE_OK], item->tool, buffer_string(&line));
    }
}

static void check_setup(struct doctor *doctor)
{
    struct error error;

    if (!doctor->policy)
        return;
    if (doctor->policy->filesystem.bare_home)
        report(doctor, GRADE_OK, "set-up: none is carried, since filesystem.bare_home is set");
    else if (!prepare_describe_setup(doctor->policy, &(struct setup_listener){report_setup, doctor},
                                     &error))
        report(doctor, GRADE_WARN, "set-up: %s", error.message);
    fflush(stdout);
}

static void check_folder(struct doctor *doctor, const char *role, char *(*find)(struct error *),
                         enum grade if_failed)
{
    struct error error;
    AUTO_FREE char *folder = find(&error);

    if (folder && faccessat(AT_FDCWD, folder, W_OK, AT_EACCESS) == 0)
        report(doctor, GRADE_OK, "%s folder: %s", role, folder);
    else if (folder)
        report(doctor, if_failed, "%s folder: cannot write %s: %s; make it writable", role, folder,
               strerror(errno));
    else
        report(doctor, if_failed, "%s folder: %s", role, error.message);
}

/* A container that is meant for `up` has no need of `run`, and `up --log` none of a state folder.
 */
static enum grade grade_for_run(const struct doctor *doctor)
{
    return doctor->in_container && can_up(doctor) ? GRADE_WARN : GRADE_FAIL;
}

static void check_space(struct doctor *doctor)
{
    AUTO_BUFFER struct buffer advice = buffer_make(SPACE_ADVICE_MAX);
    enum space space = space_check(NULL, &advice);

    if (space != SPACE_ENOUGH)
        report(doctor, space == SPACE_FULL ? grade_for_run(doctor) : GRADE_WARN, "state folder: %s",
               buffer_string(&advice));
}

static void check_run(struct doctor *doctor)
{
    struct trial sandbox, captures[CAPTURE_TRIALS] = {0};

    doctor->can_run = sandbox.has_passed = doctor_try_sandbox(captures, &sandbox.error);
    report_trial(doctor, &sandbox, grade_for_run(doctor), "run", "a sandbox can be built");
    for (size_t i = 0; sandbox.has_passed && i < CAPTURE_TRIALS; i++) {
        if (!captures[i].has_passed)
            error_advise(&captures[i].error, "fwctl needs a kernel with nf_conntrack, nft_redir, "
                                             "nft_reject_inet and nft_log");
        if (captures[i].is_skipped)
            report(doctor, GRADE_OK, "run: IPv6 is off, so there is none to capture");
        else
            report_trial(doctor, &captures[i], GRADE_FAIL, "run", capture_claims[i]);
        doctor->can_run &= captures[i].has_passed;
    }
}

/* It boots none. A policy that has no guest is not held to what a guest refuses. */
static void check_guest(struct doctor *doctor, const struct options *options)
{
    const struct vm_options given = {options->kernel, options->accel, .is_trial = true};
    const struct policy *policy = doctor->policy, none = {0};
    bool has_guest = policy && (policy->process.has_guest || policy->process.root);
    enum grade grade = has_guest || given.kernel || given.accel ? GRADE_FAIL : GRADE_WARN;
    CLEANUP(strings_free) struct strings faults = {0};
    struct vm *vm = vm_prepare(has_guest ? policy : &none, given, &faults);
    struct error error;

    if (has_guest && !vm_check_unused(policy, given, &error))
        report(doctor, grade, "guest: %s", error.message);
    if (vm)
        report(
            doctor, GRADE_OK,
            "guest: %s can be started with %s, on %s and its modules in %s; files come over %s%s",
            vm->monitor, vm->has_kvm ? "kvm" : "tcg", vm->kernel, vm->modules,
            vm->virtiofsd ? "virtiofs, from " : "9p, since ", vm->virtiofsd ?: vm->why_9p);
    else if (faults.count == 0)
        report(doctor, grade, "guest: out of memory");
    for (size_t i = 0; i < faults.count; i++)
        report(doctor, grade, "guest: %s%s", grade == GRADE_WARN ? "only for --isolation vm: " : "",
               faults.items[i]);
    vm_free(vm);
}

static void check_confinement(struct doctor *doctor)
{
    int abi = landlock_abi();
    struct trial trial;
    char claim[64];

    if (abi == 0) {
        report(doctor, GRADE_WARN,
               "Landlock: not available, so the gate is confined without it; "
               "use Linux 5.13 or later, with landlock in its lsm= list");
    } else {
        snprintf(claim, sizeof(claim), "ABI %d confines the gate", abi);
        trial.has_passed = doctor_try_landlock(&trial.error) ||
                           error_advise(&trial.error, "let fwctl make the landlock system calls");
        report_trial(doctor, &trial, GRADE_FAIL, "Landlock", claim);
    }
    trial.has_passed = doctor_try_seccomp(&trial.error) ||
                       error_advise(&trial.error, "use a kernel with CONFIG_SECCOMP_FILTER");
    report_trial(doctor, &trial, GRADE_FAIL, "seccomp", "the gate's filter loads");
}

static void check_apparmor(struct doctor *doctor)
{
    const char *profile = doctor->policy ? doctor->policy->process.apparmor : NULL;
    struct error error;

    if (!apparmor_try(profile, &error))
        report(doctor, GRADE_FAIL, "%s", error.message);
    else if (profile)
        report(doctor, GRADE_OK, "process.apparmor: the profile %s is enforced", profile);
}

static bool is_unknown_forwarder(const struct address *server)
{
    for (size_t i = 0; i < ARRAY_SIZE(known_forwarders); i++)
        if (address_equal(server, &known_forwarders[i]))
            return false;
    return prefix_contains(&loopbacks[0], server) || prefix_contains(&loopbacks[1], server);
}

static void check_servers(struct doctor *doctor, const struct endpoint *servers, size_t count,
                          const char *source)
{
    for (size_t i = 0; i < count; i++) {
        if (is_unknown_forwarder(&servers[i].address)) {
            report(doctor, GRADE_WARN,
                   "resolver: %s, from %s, is on loopback, so plain `up` would capture the queries "
                   "that it forwards; name its upstream server with --resolver",
                   endpoint_format(&servers[i]).text, source);
            return;
        }
    }
    report(doctor, GRADE_OK, "resolver: %s%s, from %s", endpoint_format(&servers[0]).text,
           count > 1 ? " and more" : "", source);
}

static void check_resolver(struct doctor *doctor)
{
    AUTO_BUFFER struct buffer text = buffer_make(RESOLV_CONF_SIZE_MAX);
    const struct policy *policy = doctor->policy;
    struct resolv_conf conf;
    struct error error;

    if (policy && policy->network.resolver_count > 0) {
        check_servers(doctor, policy->network.resolvers, policy->network.resolver_count,
                      "the policy");
    } else if (file_read(AT_FDCWD, "/etc/resolv.conf", &text, &error)) {
        resolv_conf_parse(buffer_view(&text), &conf);
        check_servers(doctor, conf.servers, conf.server_count, "/etc/resolv.conf");
    } else {
        report(doctor, GRADE_WARN, "resolver: %s; name one with --resolver", error.message);
    }
}

static void check_up(struct doctor *doctor)
{
    report_trial(doctor, &doctor->capabilities, doctor->can_run ? GRADE_WARN : GRADE_FAIL, "up",
                 "this process has the capabilities");
    if (!doctor->capabilities.has_passed)
        return;
    report_trial(doctor, &doctor->gate_uid, GRADE_WARN, "up", "the gate can take its own uid");
    report_trial(doctor, &doctor->ruleset, GRADE_FAIL, "up", "the kernel accepts the rules");
}

static bool is_fenced(void)
{
    AUTO_CLOSE int netfilter = netlink_open(NETLINK_NETFILTER, 0);
    struct table_summary table;
    struct error ignored;

    return netfilter >= 0 && readback_table(netfilter, RULESET_TABLE, &table, &ignored) &&
           table.rule_count > 0;
}

/* Every ordinary machine has some, and they matter only where plain `up` is the fence. */
static void check_hazards(struct doctor *doctor)
{
    CLEANUP(strings_free) struct strings lines = {0};
    struct hazard_scope scope = {.gate_uid = DEFAULT_GATE_UID};
    enum grade grade =
        is_fenced() || (doctor->in_container && !doctor->can_run) ? GRADE_FAIL : GRADE_WARN;

    if (grade == GRADE_WARN && !doctor->in_container && !doctor->capabilities.has_passed)
        return;
    hazards_recognise_fence(&scope);
    if (!hazards_find(&scope, doctor->policy ? &doctor->policy->inputs : NULL, &lines))
        report(doctor, GRADE_FAIL, "hazards: out of memory");
    else if (lines.count == 0)
        report(doctor, GRADE_OK, "hazards: nothing was found that undoes `up`");
    for (size_t i = 0; i < lines.count; i++)
        report(doctor, grade, "hazard to `up`: %s", lines.items[i]);
}

int command_doctor(const struct options *options)
{
    struct doctor doctor = {.in_container = hazards_in_container(0), .in_json = options->json};

    try_up(&doctor);
    check_policy(&doctor, options);
    check_setup(&doctor);
    check_folder(&doctor, "state", folder_state, grade_for_run(&doctor));
    check_space(&doctor);
    check_folder(&doctor, "runtime", folder_runtime, GRADE_FAIL);
    check_guest(&doctor, options); /* while a relative --kernel still leads there */
    check_run(&doctor);
    check_confinement(&doctor);
    check_apparmor(&doctor);
    check_resolver(&doctor);
    check_up(&doctor);
    check_hazards(&doctor);
    if (doctor.policy)
        policy_free(doctor.policy);
    return doctor.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
