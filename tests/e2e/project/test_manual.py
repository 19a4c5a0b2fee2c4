"""The man pages and the completions say what the program says."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import subprocess

import pytest

from lab.terminal import Terminal

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
MAN, COMPLETIONS = REPOSITORY / "docs/man", REPOSITORY / "deploy/completions"


def output(*command):
    return subprocess.check_output(command, text=True)


def commands(program):
    return re.findall(r"^  ([a-z]+)  ", output(program, "--help"), re.MULTILINE)


def options(program, command):
    return set(re.findall(r"^  (--\S+)", output(program, command, "--help"), re.MULTILINE))


@pytest.fixture(scope="module")
def schema(program):
    return json.loads(output(program, "check", "--schema"))["properties"]


def leaves(properties, prefix=""):
    for name, value in properties.items():
        if "properties" in value:
            yield from leaves(value["properties"], f"{prefix}{name}.")
        else:
            yield prefix + name, value


def section(title):
    return (MAN / "fwctl.yaml.5").read_text().split(f".SH {title}\n")[1].split(".SH ")[0]


@pytest.mark.parametrize("page", ["fwctl.1", "fwctl.yaml.5"])
def test_a_page_is_well_formed(page):
    assert output("mandoc", "-Tlint", "-Wwarning", MAN / page) == ""


def test_the_commands_page_follows_help(program, tmp_path):
    fresh = pathlib.Path(shutil.copy(MAN / "fwctl.1", tmp_path))
    output(MAN / "update", program, fresh)
    assert (MAN / "fwctl.1").read_text() == fresh.read_text(), "run docs/man/update PROGRAM"

    shown = re.sub(".\b", "", output("mandoc", "-Tascii", fresh))
    for command in commands(program):
        text = shown.split(f"   fwctl {command} [OPTIONS]")[1].split("[OPTIONS]")[0]
        assert options(program, command) - {"--help"} <= set(text.split())


@pytest.mark.parametrize("title, part", [
    ("KEYS", lambda schema: schema),
    ("RULES", lambda schema: schema["network"]["properties"]["allow"]["items"]["properties"]),
    ("SECRETS", lambda schema: schema["secrets"]["items"]["properties"]),
], ids=["keys", "rules", "secrets"])
def test_the_policy_page_follows_the_schema(schema, title, part):
    entries = dict(re.findall(r"^\.TP\n\.B (\S+)\n((?:[^.].*\n)+)", section(title), re.MULTILINE))
    keys = dict(leaves(part(schema)))
    assert entries.keys() == keys.keys()
    for name, key in keys.items():
        assert all(f"\\fB{word}\\fR" in entries[name] for word in key.get("enum", [])), name
        if "default" in key:
            assert f"default is {key['default']}." in entries[name].replace("\n", " "), name


def test_the_policy_pages_example_loads(fwctl, host):
    example = section("EXAMPLES").split(".EX\n")[1].split(".EE")[0].replace("\\-", "-")
    fwctl("check", host.put("example.yaml", example)).check()


# Each shell prints its offers between << and >> when Tab is pressed.
BASH = r"""
. ./fwctl.bash
show() {
    _fwctl "$@"
    printf '\n<<%s>>\n' "${COMPREPLY[*]}"
    COMPREPLY=()
}
complete -F show fwctl
PS1='ready> '
"""

ZSH = r"""
fpath=($PWD $fpath)
autoload compinit && compinit -u -D
compadd() {
    local -a found
    if [[ ${@[1,(i)(-|--)]} != *-[OAD]\ * ]]; then
        builtin compadd -O found "$@"
        offers+=($found)
    fi
    builtin compadd "$@"
}
show() {
    local -a offers
    _main_complete
    compstate[insert]= compstate[list]=
    print "\n<<$offers>>"
}
zle -C show complete-word show
bindkey -e '^I' show
PS1='ready> '
"""

FISH = r"""
source fwctl.fish
function show
    printf '\n<<%s>>\n' "$(complete -C (commandline) | cut -f 1)"
end
bind \t show
function fish_prompt; echo 'ready> '; end
"""

SHELLS = {
    "bash": (BASH, "bash --rcfile start"),
    "bash-completion": (". /usr/share/bash-completion/bash_completion" + BASH,
                        "bash --rcfile start"),
    "zsh": (ZSH, "ZDOTDIR=. zsh -d"),
    "fish": (FISH, "fish --init-command 'source start'"),
}


@pytest.fixture(params=SHELLS)
def offers(request, host, program):
    """Types a line and Tab at a real shell, and gives the words that it offers."""
    start, command = SHELLS[request.param]
    for name, content in {"start": start, ".zshrc": start, "team.yaml": ""}.items():
        host.put(name, content)
    for source, name in {"fwctl.bash": "", "fwctl.fish": "", "fwctl.zsh": "_fwctl"}.items():
        host.put(name or source, (COMPLETIONS / source).read_text())
    host.put(host.home / ".local/share/fish/generated_completions/none", "")

    with contextlib.closing(Terminal(host, program)) as terminal:
        def offers(line):
            terminal.type(f"{line}\t\x15")
            words = terminal.expect(r"<<([^<>]*)>>")[1].split()
            return {os.path.basename(word.rstrip("=").split("=")[-1]) for word in words}

        terminal.resize(24, 200)
        terminal.type(f"{command}\n")
        terminal.expect("ready> ")
        yield offers


@pytest.mark.tools
def test_a_shell_offers_every_command_and_option(offers, program):
    assert offers("fwctl ") == set(commands(program))
    assert offers("fwctl --ver") == {"--version"}
    for command in commands(program):
        assert offers(f"fwctl {command} --") == options(program, command), command


@pytest.mark.tools
def test_a_shell_offers_values(offers, fwctl, host, schema):
    presets = set(schema["use"]["items"]["anyOf"][0]["enum"])
    workspaces = set(schema["filesystem"]["properties"]["workspace"]["enum"])
    fwctl("run", "--name", "nightly", "--", "true", env={"HOME": host.home}).check()
    for line, expected in {
        "fwctl run --mode ": set(schema["mode"]["enum"]),
        "fwctl run --mode=ob": {"observe"},
        "fwctl run --allow db.example:5432 --quiet --workspace ": workspaces,
        "fwctl run --env A=b --time": {"--timeout"},
        "fwctl run --memory ": set(),
        "fwctl allow --use ": presets,
        "fwctl presets ": presets,
        "fwctl run --policy tea": {"team.yaml"},
        "fwctl check tea": {"team.yaml"},
        "fwctl log --denied night": {"nightly"},
        "fwctl diff night": {"nightly"},
        "fwctl diff nightly -- tea": {"team.yaml"},
        "fwctl diff nightly -- night": set(),
        "fwctl run --quiet whoam": {"whoami"},
        "fwctl run --allow db.example:5432 -- whoam": {"whoami"},
        "fwctl run -- true --allow-f": set(),
        "fwctl nonsense --": set(),
    }.items():
        assert offers(line) == expected, line
    for client in offers("fwctl allow --from "):
        assert client in fwctl("allow", "--help").stdout.split("--from")[1]
