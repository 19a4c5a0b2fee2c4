"""The user's set-up comes along, and their credentials do not."""

import json
import pathlib
import shutil

import pytest

from lab.machine import PATH
from lab.plan import TESTER
from lab.waiting import wait_until

TOKEN = "planted0token"
IDENTITY = "[user]\nname = Ada\nemail = ada@example.com\n"
KEPT = "--home", "kept"
MISE = pathlib.Path(__file__).resolve().parents[3] / "build/tools/mise/env/bin/mise"

# For each file of the table: what must arrive, and a text with a token wherever one can stand.
PLANTED = {
    ".gitconfig": ("defaultbranch = trunk", """
        # @T
        [init] defaultBranch = trunk ; @T
        [user] password = @T
            signingKey = @T
        [credential] helper = "!f() { echo password=@T; }; f"
        [credential "https://@T@forge.example"] username = @T
        [http] extraHeader = Authorization: Basic @T
            cookieFile = ~/@T
            proxy = me:@T@proxy.example
        [http "https://forge.example/"] extraHeader = X-Mine: @T
        [url "https://@T@forge.example/"] insteadOf = forge:
        [url "https://me:@T/more@forge.example/"] insteadOf = slash:
        [url "ssh://me:@T@forge.example/"] pushInsteadOf = https://me:@T@forge.example/
        [remote "origin"] url = https://forge.example/a?private_token=@T
            pushurl = https://me:@T@forge.example/a
            proxy = me:@T@proxy.example
        [submodule "a"] url = https://@T@forge.example/a
        [lfs] url = https://me:@T@forge.example/lfs
        [lfs "customtransfer.a"] args = @T
        [sendemail] smtpPass = @T
        [sendemail "work"] smtpPass = @T
        [imap] pass = @T
        [github] token = @T
        [third "party"] anything = @T
        [core] askPass = echo @T
            sshCommand = sshpass -p @T ssh
        [push] pushOption = ci.variable=TOKEN=@T
        [alias] a = !curl -H 'Authorization: token @T' forge.example
            b = !GH_TOKEN=@T gh pr list
            c = push https://me:@T@forge.example/a
            d = !curl -u me:@T forge.example
        @T is no setting
        """),
    ".config/git/ignore": ("*.swp", "# @T\n*.swp\n"),
    ".config/git/attributes": ("*.c diff=cpp", "# @T\n*.c diff=cpp\n"),
    ".ssh/config": ("HostName forge.example", """
        Host forge # @T
            HostName forge.example
            SetEnv KEY=@T
            ProxyCommand connect -P @T %h
            LocalCommand echo @T
            RemoteCommand echo @T
        Match exec "test @T"
            User @T
        """),
    ".config/gh/config.yml": ("git_protocol: ssh", """
git_protocol: ssh # @T
oauth_token: @T
aliases:
    a: '!GH_TOKEN=@T gh pr list'
    b: |
        editor: @T
hosts:
    forge.example:
        oauth_token: @T
"""),
    ".config/mise/config.toml": ('node = "20"', '''
        [tools] # @T
        node = "20"
        "http:a" = {version = "1", url = "https://me:@T@files.example/a"}
        "go:b" = {version = "1", install_env = {MINE = "@T"}}
        [env]
        MINE = """
        [tools]
        a = "@T"
        """
        [vars]
        a = "@T"
        [tasks.a]
        run = "echo @T"
        [plugins]
        a = "https://@T@forge.example/a"
        [settings]
        github_token = "@T"
        url_replacements = {"a" = "https://@T@files.example"}
        '''),
    ".tool-versions": ("nodejs 20", "nodejs 20 # @T\n"),
    ".asdfrc": ("legacy_version_file = yes", "# @T\nlegacy_version_file = yes\n"),
    ".yarnrc": ("https://yarn.example", 'registry "https://me:@T@yarn.example"\nmine "@T"\n'),
    ".yarnrc.yml": ("nodeLinker: pnp", "nodeLinker: pnp\nnpmAuthToken: @T\nnpmAuthIdent: me:@T\n"),
    ".bunfig.toml": ("https://bun.example",
                     '[install]\nregistry = {url = "https://bun.example", token = "@T"}\n'),
    ".config/uv/uv.toml": ("https://uv.example", '[[index]]\nurl = "https://me:@T@uv.example"\n'),
    ".config/go/env": ("GOPROXY=https://go.example", "GOPROXY=https://me:@T@go.example\nA=@T\n"),
    ".m2/settings.xml": ("<id>corp</id>", """<settings><!-- @T --><servers><server><id>corp</id>
        <password>@T</password><passphrase>@T</passphrase></server></servers>
        <proxies><proxy><password>@T</password></proxy></proxies></settings>"""),
    ".netrc": ("", "machine forge.example login me password @T account @T\ndefault password @T\n"),
}
PLANTED |= dict.fromkeys([".npmrc", ".config/pnpm/rc"], (
    "registry=https://npm.example/",
    "registry=https://me:@T@npm.example/\n//npm.example/:_authToken=@T\n_auth=@T\nkey=@T\n"))
PLANTED |= dict.fromkeys([".pip/pip.conf", ".config/pip/pip.conf"], (
    "https://pip.example/",
    "[global]\nindex-url = https://me:@T@pip.example/\nproxy = me:@T@proxy.example\n"))
PLANTED |= dict.fromkeys(
    [".condarc", ".conda/condarc", ".conda/.condarc", ".config/conda/.condarc", ".mambarc"],
    ("https://conda.example/a", "channels:\n  - https://conda.example/t/@T/a\n"
                                "proxy_servers:\n  https: http://me:@T@proxy.example\n"))
PLANTED |= dict.fromkeys(
    [".cargo/config", ".cargo/config.toml", ".cargo/credentials", ".cargo/credentials.toml"],
    ("https://cargo.example/", '[registries.a]\nindex = "sparse+https://cargo.example/"\n'
                               'token = "@T"\n[registry]\ntoken = "@T"\n[env]\nMINE = "@T"\n'))


@pytest.fixture
def sh(fwctl):
    return lambda script, *flags, **options: fwctl.run(*flags, "--", "sh", "-c", script, **options)


@pytest.fixture
def put(host):
    return lambda name, text, *mode: host.put(host.home / name, text, *mode)


@pytest.fixture
def outside(host):
    return lambda script, **env: host.shell(script, user=TESTER, cwd=host.workspace,
                                            env={"HOME": str(host.home), **env})


def set_up(fwctl, *flags, **options):
    lines = map(json.loads, fwctl("doctor", "--json", *flags, **options).stdout.splitlines())
    return [line for line in lines if line["subject"] == "set-up"]


@pytest.mark.parametrize("home", [(), KEPT])
def test_a_token_in_any_file_of_the_table_is_nowhere_inside(fwctl, sh, put, home):
    assert {item["inside"] for item in set_up(fwctl) if "inside" in item} == set(PLANTED)
    for name, (_, text) in PLANTED.items():
        put(name, text.replace("@T", TOKEN))
    env = {"GIT_EDITOR": f"edit --token {TOKEN}", "GIT_ASKPASS": TOKEN, "GH_TOKEN": TOKEN,
           "GIT_CONFIG_PARAMETERS": f"'http.extraheader={TOKEN}'", "MISE_GITHUB_TOKEN": TOKEN}
    seen = sh("env; grep -Rhs '' ~ /run /tmp /etc/gitconfig", *home, env=env)
    told = fwctl("doctor", env=env).stdout + json.dumps(set_up(fwctl, env=env))
    assert [line for line in (seen.stdout + seen.stderr + told).splitlines() if TOKEN in line] == []
    assert [name for name, (kept, _) in PLANTED.items() if kept not in seen.stdout] == []


def test_doctor_names_what_is_carried_and_what_is_left_out(fwctl, put, host):
    file = put(".gitconfig", "[pull]\nrebase = merges\n[credential]\nhelper = store\n?\n")
    [git] = [item for item in set_up(fwctl) if item.get("files")]
    assert git == {"grade": "ok", "subject": "set-up", "tool": "git", "inside": ".gitconfig",
                   "files": [str(file)], "carried": ["pull.rebase"],
                   "left_out": ["credential.helper"], "not_understood": 1}
    text = fwctl("doctor", cwd=host.home, env={"EDITOR": "ed"}).stdout
    assert (f"set-up: git, from {file}; carried: pull.rebase; left out: credential.helper; "
            "left out, as not understood: 1\n") in text
    assert "set-up: terminal; carried: EDITOR\n" in text and "merges" not in text


def test_a_policy_can_turn_it_off(sh, put):
    put(".gitconfig", IDENTITY)
    put(".tool-versions", "nodejs 20\n")
    look, env = "ls -A ~; echo $EDITOR", {"EDITOR": "ed"}
    assert sh(look, env=env).stdout == ".gitconfig\n.tool-versions\ned\n"
    assert sh(look, "--hide", "~/.gitconfig", "--env", "EDITOR=ex",
              env=env).stdout == ".tool-versions\nex\n"
    assert sh(look, policy={"filesystem": {"bare_home": True}}, env=env).stdout == "\n"


# Git


@pytest.mark.parametrize("variable", ["", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"])
def test_git_has_the_same_settings_as_outside(sh, put, outside, host, variable):
    put(".config/git/config", "[pull]\nrebase\n[user]\nname = Weaker\n")
    put("xdg/git/config", "[pull]\nff = only\n")
    put("more", '[alias]\nl = "log --format=\\"%h; %s\\""\n[include]\npath = .config/git/config\n')
    put(".gitconfig", IDENTITY + '[include]\npath = more\n[user]\nemail = last@example.com\n'
        '[url "ssh://git@forge.example/"]\ninsteadOf = a:\ninsteadOf = b:\n')
    place = {"XDG_CONFIG_HOME": "xdg", "GIT_CONFIG_GLOBAL": "more"}
    env = {variable: str(host.home / place[variable])} if variable else {}
    listing = "git config --list | grep -v ^include"
    assert sh(listing, env=env).check().stdout == outside(listing, **env)


def test_a_url_is_rewritten_without_its_login(sh, put):
    put(".gitconfig", f'[url "https://me:{TOKEN}@forge.example/"]\ninsteadOf = forge:\n')
    assert sh("git ls-remote --get-url forge:a").stdout == "https://forge.example/a\n"


@pytest.mark.parametrize("base", ["git@forge.example:", "forge:me/", "ssh://git@forge.example/"])
def test_https_is_turned_into_ssh_only_with_an_agent(sh, put, base):
    put(".gitconfig", f'[url "{base}"]\ninsteadOf = https://forge.example/\n'
                      '[url "https://mirror.example:8443/"]\ninsteadOf = https://far.example/\n')
    look = "for at in forge far; do git ls-remote --get-url https://$at.example/a; done"
    mirrored = "https://mirror.example:8443/a"
    assert sh(look).stdout.split() == ["https://forge.example/a", mirrored]
    assert sh(look, "--env", "SSH_AUTH_SOCK=/agent").stdout.split() == [f"{base}a", mirrored]


def test_conditions_are_judged_as_they_change_inside(sh, put, host):
    conditions = {"branch": "onbranch:topic", "nested": f"gitdir:{host.workspace}/nested/",
                  "remote": "hasconfig:remote.*.url:https://work.example/**"}
    for name in conditions:
        put(name, f"[user]\nname = {name}\n[github]\ntoken = {TOKEN}\n")
    put(".gitconfig", IDENTITY + "".join(f'[includeIf "{condition}"]\npath = {name}\n'
                                         for name, condition in conditions.items()))
    result = sh("""name() { git config user.name; git config github.token; }
                   git init -q; name; git checkout -qb topic; name
                   git remote add a https://work.example/a; name
                   git init -q nested; cd nested; name""")
    assert result.stdout.split() == ["Ada", "branch", "remote", "nested"]


@pytest.mark.parametrize("home", [(), KEPT])
def test_the_files_that_settings_name_come_along(sh, put, host, home):
    put("dotfiles/ignore", "*.log\n")
    put("dotfiles/check", "#!/bin/sh\necho hooked\n", 0o755)
    put("dotfiles/notes", TOKEN)
    put("dotfiles/template/description", "mine\n")
    put("dotfiles/template/config", f"[pull]\nrebase = true\n[http]\nextraHeader = {TOKEN}\n")
    put("hooks/settings", f"[github]\ntoken = {TOKEN}\n")
    (host.home / "hooks/pre-commit").symlink_to("../dotfiles/check")
    put(".config/git/attributes", "*.c diff=cpp\n")
    put(".gitconfig", IDENTITY + "[core]\nexcludesFile = ~/dotfiles/ignore\nhooksPath = ~/hooks\n"
        "[init]\ntemplateDir = ~/dotfiles/template\n[include]\npath = hooks/settings\n")
    result = sh(f"""cd /tmp; git init -q; touch a.c a.log; git add .; git commit -qm a 2>&1
                    git ls-files; git check-attr diff a.c; cat .git/description
                    git config pull.rebase; grep -Rl {TOKEN} ~ .git""", *home)
    assert result.stdout == "hooked\na.c\na.c: diff: cpp\nmine\ntrue\n"


@pytest.mark.parametrize("way", ["included", "linked", "variable"])
def test_a_file_that_a_workload_can_write_names_no_other(sh, put, host, way):
    put("private/key.pub", f"ssh-ed25519 {TOKEN}\n")
    put("private/settings", f"[alias]\na = {TOKEN}\n")
    host.put("sibling", "[pull]\nrebase = true\n")
    file = host.put("settings", f"[include]\npath = {host.workspace}/sibling\n"
                    "path = ~/private/settings\n[core]\nhooksPath = ~/private\n"
                    "excludesFile = ~/private/settings\n[user]\nsigningKey = ~/private/key\n")
    if way == "linked":
        (host.home / ".gitconfig").symlink_to(file)
    else:
        put(".gitconfig", f"[include]\npath = {file}\n")
    result = sh("git config --list; grep -R '' ~",
                env={"GIT_CONFIG_GLOBAL": "settings"} if way == "variable" else {})
    assert "pull.rebase=true" in result.stdout and TOKEN not in result.stdout
    assert f"not carrying {host.home}/private/settings: a workload may" in result.stderr


def test_a_kept_home_has_fresh_settings_beneath_its_own(sh, put):
    put(".gitconfig", IDENTITY)
    sh("git config --global alias.mine status", *KEPT).check()
    put(".gitconfig", IDENTITY.replace("Ada", "Eve"))
    assert sh("git config user.name; git config alias.mine", *KEPT).stdout == "Eve\nstatus\n"


@pytest.mark.parametrize("edit, name", [("true", "Ada"),
                                        ("git config --global user.name Bot", "Bot")])
def test_an_earlier_releases_identity_stays_only_if_it_was_edited(sh, put, edit, name):
    sh(f"cat >~/.gitconfig; {edit}", *KEPT,
       input='[user]\n\tname = "Old"\n\temail = "old@example.com"\n').check()
    put(".gitconfig", IDENTITY + "[pull]\nrebase = true\n")
    assert sh("git config user.name; git config pull.rebase", *KEPT).stdout == f"{name}\ntrue\n"


@pytest.mark.tools
def test_a_large_file_is_committed_as_a_pointer_and_checked_out_whole(sh, put, outside):
    put(".gitconfig", IDENTITY)
    outside("git lfs install --skip-repo; git init -q; git lfs track '*.bin'; seq 9999 >a.bin")
    result = sh("git add . && git commit -qm a && rm a.bin && git checkout -q . && wc -l <a.bin")
    assert result.stdout == "9999\n"
    assert outside("git cat-file blob HEAD:a.bin").startswith("version https://git-lfs")


@pytest.mark.parametrize("key", ["~/.ssh/key", "~/.ssh/key.pub"])
def test_a_commit_is_signed_through_an_agent_or_fails(sh, put, outside, host, key):
    put(".ssh/signers", "")
    put(".gitconfig", IDENTITY + f"signingKey = {key}\n[commit]\ngpgSign\n[gpg]\nformat = ssh\n"
                                 '[gpg "ssh"]\nallowedSignersFile = ~/.ssh/signers\n')
    outside("""git init -q; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
               echo "ada@example.com $(cat ~/.ssh/key.pub)" >~/.ssh/signers""")
    script = "git commit -qm a --allow-empty && git log -1 --format=%G? && ls ~/.ssh"
    env = {"SSH_AUTH_SOCK": str(host.home / "agent")}
    host.start("ssh-agent", "-Da", env["SSH_AUTH_SOCK"], user=TESTER)
    wait_until((host.home / "agent").exists, "the agent's socket")
    wait_until(lambda: outside("ssh-add -q ~/.ssh/key && echo added || true", **env), "the agent")

    refused = sh(script, env=env)
    assert refused.status != 0 and "add `ssh: {sign: [git]}` to the policy" in refused.stderr
    filtered = sh(script, env=env, policy={"ssh": {"sign": ["git"]}}).check()
    assert filtered.stdout == "G\nsigners\n" and "fail to sign" not in filtered.stderr
    assert filtered.log.records(event="ssh", action="sign", namespace="git", verdict="allow")
    signed = sh(script, env=env, policy={"filesystem": {"sockets": ["$SSH_AUTH_SOCK"]}})
    assert signed.stdout == "G\nsigners\n" and "fail to sign" not in signed.stderr


def test_a_commit_that_needs_gpg_fails_and_the_remedy_works(sh, put):
    put(".gitconfig", IDENTITY + "[commit]\ngpgSign = true\n")
    result = sh("""git init -q; git commit -qm a --allow-empty
                   git commit -qm b --allow-empty --no-gpg-sign; git log --format=%s""")
    assert result.stdout == "b\n" and "or commit with --no-gpg-sign" in result.stderr


# Other tools


def test_ssh_knows_the_users_hosts(sh, put):
    put(".ssh/conf.d/work", "Host work\nHostName=work.example\nPort 2222\n")
    put(".ssh/config", "Include conf.d/*\nUser everyone\nHost forge\nHostName forge.example\n")
    result = sh("for h in work forge; do ssh -G $h | grep -E '^(user|hostname|port) '; done")
    assert result.stdout.split()[1::2] == ["everyone", "work.example", "2222",
                                           "everyone", "forge.example", "22"]


@pytest.mark.parametrize("variable", ["ASDF_DATA_DIR", "FNM_DIR", "NVM_DIR", "PYENV_ROOT",
                                      "RBENV_ROOT", "SDKMAN_DIR", "VOLTA_HOME"])
def test_a_version_manager_is_found_where_its_variable_puts_it(sh, put, host, variable):
    put("moved/shims/tool", f'#!/bin/sh\ncat "${variable}/versions/1"\n', 0o755)
    put("moved/versions/1", "works\n")
    env = {variable: f"{host.home}/moved", "PATH": f"{host.home}/moved/shims:{PATH}"}
    assert sh("tool", env=env).stdout == "works\n"
    assert sh(f"echo ${variable}; ls ~", env=env | {"PATH": PATH}).stdout == "\n"


def test_a_variable_that_names_an_installation_is_passed_only_with_it(sh, put, host):
    put("jdk/lib/jvm.cfg", "works\n")
    put("jdk/bin/java", "")
    env = {"JAVA_HOME": f"{host.home}/jdk"}
    assert sh("cat $JAVA_HOME/lib/jvm.cfg", env=env).stdout == "works\n"
    assert sh("echo $JAVA_HOME; ls ~", env={"JAVA_HOME": str(host.home)}).stdout == "\n"


@pytest.mark.parametrize("folder", [".cargo/bin", "go/bin"])
def test_a_program_can_be_installed_beside_the_users_own(sh, put, host, folder):
    old = put(f"{folder}/old", "#!/bin/sh\necho old\n", 0o755)
    env = {"PATH": f"{old.parent}:{PATH}"}
    result = sh(f"cd {old.parent}; old; sed s/old/new/ old >new; chmod +x new; mv new old; old",
                env=env)
    assert result.stdout == "old\nnew\n" and "echo old" in old.read_text()
    limited = sh(f"echo >{old} || old", env=env, policy={"process": {"commands": ["sh", "old"]}})
    assert limited.stdout == "old\n"


@pytest.mark.tools
@pytest.mark.parametrize("is_moved", [False, True])
def test_mise_keeps_its_versions_its_settings_and_its_trust(sh, put, outside, host, is_moved):
    if not MISE.exists():
        pytest.skip("build/tools/mise is missing; scripts/test --all fetches it")
    shutil.copyfile(MISE, put(".local/bin/mise", "", 0o755))
    folders = {"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share",
               "XDG_STATE_HOME": ".local/state"}
    env = {name: f"{host.home}/{name}" for name in folders if is_moved}
    config, data, _ = (env.get(name, folder) for name, folder in folders.items())
    env["PATH"] = f"{host.home}/.local/bin:{PATH}"
    for version in "18.0.0", "20.0.0":
        put(f"{data}/mise/installs/node/{version}/bin/node", f"#!/bin/sh\necho {version} $MINE\n",
            0o755)
    put(f"{config}/mise/config.toml", '[tools]\nnode = "20.0.0"\n[settings]\noffline = true\n')
    host.put("mise.toml", '[tools]\nnode = "18.0.0"\n[env]\nMINE = "trusted"\n')
    outside("mise trust; mise reshim", **env)
    result = sh(f"""mise exec -- node; cd /tmp; {host.home / data}/mise/shims/node
                    cp {host.workspace}/mise.toml .; mise -q trust; mise exec -- node""", env=env)
    assert (result.stdout, result.stderr) == ("18.0.0 trusted\n20.0.0\n18.0.0 trusted\n", "")
