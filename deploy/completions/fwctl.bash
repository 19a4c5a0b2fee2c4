# shellcheck shell=bash
# Completes fwctl in bash. It reads the commands and options from --help, so it fits any version.

_fwctl_offer() {
    local word
    while IFS= read -r word; do
        if [[ $word == "$current"* ]]; then COMPREPLY+=("$word"); fi
    done
}

_fwctl_files() {
    compopt -o filenames
    _fwctl_offer < <(compgen -f -- "$current")
}

# _fwctl_value NAME PLACEHOLDER: NAME is an option, or the command for an operand.
_fwctl_value() {
    case "$1 $2" in
    "--mode "*) _fwctl_offer < <(printf '%s\n' enforce ask observe) ;;
    "--isolation "*) _fwctl_offer < <(printf '%s\n' namespaces vm) ;;
    "--accel "*) _fwctl_offer < <(printf '%s\n' kvm tcg) ;;
    "--workspace "*) _fwctl_offer < <(printf '%s\n' write review read overlay) ;;
    "--from "*) _fwctl_offer < <(printf '%s\n' apt bun cargo conda go maven npm pip uv yarn) ;;
    *PRESET | "presets "*) _fwctl_offer < <("$program" presets | sed '/^$/,$d; s/ .*//') ;;
    *SANDBOX*)
        _fwctl_offer < <("$program" status --all --json 2>/dev/null |
            grep -oE '"(id|name)":"[[:alnum:]_.-]+"' | cut -d '"' -f 4)
        _fwctl_files
        ;;
    *FILE* | *PATH | *.pem) _fwctl_files ;;
    esac
}

# The command that `run` or `up` starts, whose name is word $1.
_fwctl_workload() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        _fwctl_offer < <(compgen -c -- "$current")
    else
        _fwctl_files
    fi
}

_fwctl() {
    local program=${1/#\~/$HOME} current=$2 help usage index word option='' placeholder=''
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _fwctl_offer < <("$program" --help | awk '/^  [a-z]+  / { print $1 }')
        [[ $current != -* ]] || _fwctl_offer < <(printf '%s\n' --help --version)
        return 0
    fi
    help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null) || return 0
    usage=${help%%$'\n'*}

    # Bash makes a word of each = and :, so a value such as HOST:PORT is several.
    for ((index = 2; index < COMP_CWORD; index++)); do
        word=${COMP_WORDS[index]}
        if [[ $word == [=:]* ]]; then
            placeholder=${placeholder:-REST}
        elif [[ $placeholder ]]; then
            placeholder=
        elif [[ $word == -?* && $word != -- ]]; then
            option=$word
            [[ $help =~ $'\n'"  $word "([^ ]+) ]] && placeholder=${BASH_REMATCH[1]}
        elif [[ $word == -- && $usage == *'-- PATH'* ]]; then
            _fwctl_files
            return 0
        elif [[ $usage == *COMMAND* ]]; then
            [[ $word != -- ]] || ((++index))
            _fwctl_workload "$index"
            return 0
        fi
    done

    if [[ $placeholder ]]; then
        _fwctl_value "$option" "$placeholder"
    elif [[ $current == -* ]]; then
        _fwctl_offer < <(awk '/^  --/ { print $1 }' <<<"$help")
    elif [[ $usage == *COMMAND* ]]; then
        _fwctl_workload "$COMP_CWORD"
    else
        _fwctl_value "${COMP_WORDS[1]}" "$usage"
    fi
    return 0
}

complete -F _fwctl fwctl
