#compdef fwctl
# Completes fwctl in zsh. It reads the commands and options from --help, so it fits any version.

local program=${(Q)words[1]/#\~/$HOME} line action usage MATCH MBEGIN MEND
local -a help specs match mbegin mend

_fwctl_presets() {
    compadd "$@" -- $($program presets | sed '/^$/,$d; s/ .*//')
}

_fwctl_sandboxes() {
    compadd "$@" -- ${(f)"$($program status --all --json 2>/dev/null |
        grep -oE '"(id|name)":"[[:alnum:]_.-]+"' | cut -d '"' -f 4)"}
    _files
}

# _fwctl_action NAME PLACEHOLDER: sets $action. NAME is an option, or the command for an operand.
_fwctl_action() {
    case "$1 $2" in
    "--mode "*) action='(enforce ask observe)' ;;
    "--isolation "*) action='(namespaces vm)' ;;
    "--accel "*) action='(kvm tcg)' ;;
    "--workspace "*) action='(write review read overlay)' ;;
    "--from "*) action='(apt bun cargo conda go maven npm pip uv yarn)' ;;
    *PRESET | "presets "*) action=_fwctl_presets ;;
    *SANDBOX*) action=_fwctl_sandboxes ;;
    *FILE* | *PATH | *.pem) action=_files ;;
    *) action=' ' ;;
    esac
}

if ((CURRENT == 2)); then
    for line in ${(f)"$($program --help)"}; do
        [[ $line =~ '^  ([a-z]+)  +(.*)' ]] && specs+=("$match[1]:$match[2]")
    done
    [[ $PREFIX == -* ]] && specs=('--help:list the commands' '--version:give the version')
    _describe command specs
    return
fi

help=(${(f)"$($program $words[2] --help 2>/dev/null)"})
usage=$help[1]
for line in $help; do
    [[ $line =~ '^  (--[a-z-]+) ([^ ]*) +(.*)' ]] || continue
    if [[ -n $match[2] ]]; then
        _fwctl_action $match[1] $match[2]
        specs+=("*$match[1]=[${match[3]//\]/\\]}]:${match[2]//:/\\:}:$action")
    else
        specs+=("$match[1]""[${match[3]//\]/\\]}]")
    fi
done

_fwctl_action $words[2] "$usage"
[[ $usage == *'-- PATH'* ]] && ((${words[(i)--]} < CURRENT)) && action=_files
shift words
((CURRENT--))
if [[ $usage == *COMMAND* ]]; then
    _arguments -S -A '-*' $specs '(-)1:command:_command_names -e' '*::argument:_normal'
else
    _arguments -S $specs "*:operand:$action"
fi
