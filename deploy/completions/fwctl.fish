# Completes fwctl in fish. It reads the commands and options from --help, so it fits any version.

# NAME is an option, or the command for an operand.
function __fwctl_value --argument-names program name placeholder current
    switch "$name $placeholder"
        case '--mode *'
            printf '%s\n' enforce ask observe
        case '--isolation *'
            printf '%s\n' namespaces vm
        case '--accel *'
            printf '%s\n' kvm tcg
        case '--workspace *'
            printf '%s\n' write review read overlay
        case '--from *'
            printf '%s\n' apt bun cargo conda go maven npm pip uv yarn
        case '*PRESET' 'presets *'
            $program presets | sed '/^$/,$d; s/ .*//'
        case '*SANDBOX*'
            $program status --all --json 2>/dev/null | string match -rag '"(?:id|name)":"([\w.-]+)"'
            __fish_complete_path "$current"
        case '*FILE*' '*PATH' '*.pem'
            __fish_complete_path "$current"
    end
end

function __fwctl_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    if not set -q words[2]
        $program --help | string replace -rf '^  ([a-z]+)  +' '$1\t'
        string match -q -- '-*' "$current"; and printf '%s\n' --help --version
        return
    end
    set -l help ($program $words[2] --help 2>/dev/null); or return
    set -l rest $words[3..]
    set -l option
    set -l placeholder

    while set -q rest[1]
        if test -n "$placeholder"
            set placeholder
        else if string match -qr -- '^--?[a-z]' $rest[1]
            set option $rest[1]
            set placeholder (string match -rg -- "^  \Q$option\E (\S+)" $help)
        else if test "$rest[1]" = --; and string match -q -- '*-- PATH*' $help[1]
            __fish_complete_path "$current"
            return
        else if string match -q '*COMMAND*' $help[1]
            test "$rest[1]" = --; and set -e rest[1]
            complete -C (string join -- ' ' (string escape -- $rest) "$current")
            return
        end
        set -e rest[1]
    end

    if test -n "$placeholder"
        __fwctl_value $program $option $placeholder "$current"
    else if set -l parts (string match -rg -- '^(--[a-z-]+)=(.*)' "$current")
        set placeholder (string match -rg -- "^  $parts[1] (\S+)" $help)
        __fwctl_value $program $parts[1] "$placeholder" "$parts[2]" | string replace -r -- '^' "$parts[1]="
    else if string match -q -- '-*' "$current"
        string replace -rf -- '^  (--[a-z-]+) \S* +' '$1\t' $help
    else if string match -q '*COMMAND*' $help[1]
        complete -C "$current"
    else
        __fwctl_value $program $words[2] $help[1] "$current"
    end
end

complete -c fwctl -f -a '(__fwctl_complete)'
