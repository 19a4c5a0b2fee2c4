#!/bin/bash
# The work of action.yml. The command may be able to rewrite this file, so bash reads all of it,
# down to the last line, before anything runs.
set -euo pipefail

# What builds expect to find. None is a token, or names a file that the runner reads back.
PASSED=(CI GITHUB_{ACTIONS,ACTOR,API_URL,BASE_REF,EVENT_NAME,GRAPHQL_URL,HEAD_REF,JOB,REF,REF_NAME}
    GITHUB_{REF_TYPE,REPOSITORY,REPOSITORY_OWNER,RUN_ATTEMPT,RUN_ID,RUN_NUMBER,SERVER_URL,SHA}
    GITHUB_{WORKFLOW,WORKSPACE} RUNNER_{ARCH,DEBUG,OS,TOOL_CACHE})

# annotate LEVEL TEXT
annotate() {
    local text=${2//%/%25}
    text=${text//$'\r'/%0D}
    echo "::$1 title=fwctl::${text//$'\n'/%0A}"
}

fail() {
    annotate error "$1"
    exit 125
}

check_inputs() {
    [[ $RUNNER_OS == Linux ]] || fail "fwctl needs a Linux runner"
    [[ $FWCTL_INPUT_RUN ]] || fail "the input run is empty; give it the commands"
    [[ $FWCTL_INPUT_MODE =~ ^(enforce|observe)$ ]] ||
        fail "mode is enforce or observe, not $FWCTL_INPUT_MODE"
    [[ $FWCTL_INPUT_FAIL_ON_DENY =~ ^(true|false)$ ]] ||
        fail "fail-on-deny is true or false, not $FWCTL_INPUT_FAIL_ON_DENY"
    [[ $FWCTL_INPUT_ARTIFACT != *[$'\r\n']* ]] || fail "artifact is one line"
    local folder
    for folder in .git */.git; do
        if git --git-dir="$folder" config --local --includes --get-regexp \
            '^http\..*extraheader$' &>/dev/null; then
            fail "$folder has the job's token; give actions/checkout persist-credentials: false"
        fi
    done
}

# In a subshell, since scripts/packages.sh defines names of its own.
build_program() (
    cd "$GITHUB_ACTION_PATH/../.."
    # shellcheck source=scripts/packages.sh
    . scripts/packages.sh
    # shellcheck disable=SC2086
    install_missing $BUILD_PACKAGES
    cmake -S . -B "$1" >/dev/null
    cmake --build "$1" --target program --parallel "$(nproc)" >/dev/null
)

# Sets $fwctl, to a program that the command cannot replace.
find_program() {
    if [[ ! $FWCTL_INPUT_PROGRAM ]]; then
        fwctl=$RUNNER_TEMP/fwctl-build/bin/fwctl
        build_program "$RUNNER_TEMP/fwctl-build"
        return
    fi
    [[ -f $FWCTL_INPUT_PROGRAM ]] || fail "program: there is no file $FWCTL_INPUT_PROGRAM"
    fwctl=$(realpath -- "$FWCTL_INPUT_PROGRAM")
    # Root's stays where it is, since an AppArmor profile goes by the path.
    if [[ -O $fwctl || $fwctl == "$PWD"/* ]]; then
        install -m 755 "$fwctl" "$work/fwctl"
        fwctl=$work/fwctl
    fi
}

# A hosted runner is thrown away after the job. Any other's settings are its owner's to change.
allow_namespaces() {
    local setting=kernel.apparmor_restrict_unprivileged_userns
    if [[ ${RUNNER_ENVIRONMENT:-} == github-hosted && $(sysctl -en $setting) == 1 ]]; then
        sudo -n sysctl -w $setting=0
    fi
}

# Into a repository of our own, so that nothing in the checkout has a say.
fetch_policies() {
    local login
    login=$(printf 'x-access-token:%s' "$FWCTL_INPUT_TOKEN" | base64 -w0)
    git init --quiet "$1" &&
        GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=http.extraheader GIT_TERMINAL_PROMPT=0 \
            GIT_CONFIG_VALUE_0="Authorization: basic $login" git -C "$1" fetch --quiet --depth=1 \
            -- "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$FWCTL_INPUT_POLICY_COMMIT" &&
        GIT_LFS_SKIP_SMUDGE=1 git -C "$1" checkout --quiet --detach FETCH_HEAD
}

note() {
    annotate "$1" "$2"
    notes+=("$2")
}

# locate FILE: sets $located, to the copy of FILE that applies.
locate() {
    local file=${1#"$PWD"/}
    located=$file
    [[ $FWCTL_INPUT_POLICY_COMMIT && $file != /* ]] || return 0
    located=$work/base/$file
    if [[ -e $file || -e $located ]] && ! cmp -s -- "$file" "$located"; then
        note warning "This checkout changes $file. The change does not apply until it is merged."
    fi
}

choose_policies() {
    local located
    if [[ $FWCTL_INPUT_POLICY_COMMIT ]]; then
        fetch_policies "$work/base" || fail "cannot fetch the policy from commit \
$FWCTL_INPUT_POLICY_COMMIT; the token needs contents: read"
        notes+=("The policy is that of commit $(git -C "$work/base" rev-parse HEAD).")
    fi
    locate "${FWCTL_INPUT_POLICY:-fwctl.yaml}"
    if [[ ! $FWCTL_INPUT_POLICY && ! -e $located && ! -L $located ]]; then
        located=$work/empty.yaml
        echo "version: 1" >"$located"
    fi
    flags+=(--policy "$located")
    if [[ $FWCTL_INPUT_CEILING ]]; then
        locate "$FWCTL_INPUT_CEILING"
        flags+=(--ceiling "$located")
    fi
}

# add_lines FLAG TEXT
add_lines() {
    local line
    while read -r line; do
        [[ ! $line ]] || flags+=("$1" "$line")
    done <<<"$2"
}

choose_flags() {
    local name
    flags+=(--mode "$FWCTL_INPUT_MODE" --log "$log" --hide "${GITHUB_ENV%/*}")
    for name in "${PASSED[@]}"; do
        [[ ! -v $name ]] || flags+=(--env "$name")
    done
    flags+=(--env RUNNER_TEMP=/tmp)
    add_lines --env "$FWCTL_INPUT_ENV"
    add_lines --allow "$FWCTL_INPUT_ALLOW"
    [[ $FWCTL_INPUT_FAIL_ON_DENY == false ]] || flags+=(--fail-on-observe)
    if [[ $FWCTL_INPUT_MODE == observe ]]; then
        note notice "Observe mode: hosts that the policy does not list were let through."
    fi
}

# Sets $status. The runner obeys no workflow command until it sees $resume. It reads its two pipes
# in no fixed order, so all goes down one, and through cat, so that the command never holds that.
run_command() {
    local commands=$FWCTL_INPUT_RUN resume output copier sandbox
    unset "${!FWCTL_INPUT_@}" "${!ACTIONS_@}"
    resume=$(od -An -N16 -tx8 /dev/urandom | tr -d ' ')
    echo "::stop-commands::$resume"
    exec {output}> >(exec cat)
    copier=$!
    env --default-signal=INT,QUIT "$fwctl" run "${flags[@]}" -- \
        bash --noprofile --norc -eo pipefail -c -- "$commands" </dev/null >&"$output" 2>&1 &
    sandbox=$!
    exec {output}>&-
    PATH=/usr/bin:/bin # the job's may have a folder that the command writes

    # A cancelled job signals only this shell, and its log should be sealed too.
    trap 'kill -TERM "$sandbox" 2>/dev/null || true' INT TERM
    until wait "$copier" || ! kill -0 "$copier" 2>/dev/null; do :; done
    until wait "$sandbox" || ! kill -0 "$sandbox" 2>/dev/null; do :; done
    status=0
    wait "$sandbox" || status=$?

    [[ ! -s $log ]] || "$fwctl" verify "$log" 2>&1 || status=$((status ? status : 125))
    printf '\n::%s::\n' "$resume"
}

summarize() {
    printf '%s\n\n' "${notes[@]}"
    "$fwctl" report --markdown "$log"
    printf '\nSHA-256 of audit.jsonl: %s\n' "$(sha256sum <"$log" | cut -d ' ' -f 1)"
    if [[ -s $results/learned.yaml ]]; then
        printf '\n## Suggested policy\n\nThe command chose these hosts, so read them first. '
        printf 'The artifact has this as learned.yaml.\n\n'
        sed -n '1,1000s/^/    /p' "$results/learned.yaml"
    fi
}

main() {
    local fwctl work results log status mode=$FWCTL_INPUT_MODE artifact flags=() notes=()
    check_inputs
    results=$(mktemp -d "$RUNNER_TEMP/fwctl-$GITHUB_JOB-XXXXXX")
    artifact=${FWCTL_INPUT_ARTIFACT:-${results##*/}}
    log=$results/audit.jsonl
    work=$(mktemp -d "$RUNNER_TEMP/fwctl-XXXXXX")
    # The seal's key is made for this run, and goes with it: no later step can seal another log.
    export XDG_STATE_HOME=$work/state
    # shellcheck disable=SC2064
    trap "chmod -R u+rwX ${work@Q}; rm -rf ${work@Q}" EXIT

    find_program
    allow_namespaces
    choose_policies
    choose_flags
    run_command

    echo "exit-code=$status" >>"$GITHUB_OUTPUT"
    if [[ ! -s $log ]]; then
        annotate error "the sandbox did not start, so the command did not run; the cause is above"
        exit "$status"
    fi
    printf 'folder=%s\nartifact=%s\n' "$results" "$artifact" >>"$GITHUB_OUTPUT"
    set +e # from here on, no failure may take the place of the command's status
    cp "$XDG_STATE_HOME/fwctl/keys/seal.pub.pem" "$results"
    "$fwctl" report "$log" >"$results/report.html"
    [[ $mode == enforce ]] || "$fwctl" learn "$log" >"$results/learned.yaml"
    summarize >>"$GITHUB_STEP_SUMMARY"
    exit "$status"
}

main
