"""The table of planted code: each way to make git, an editor, an agent or a hook manager run it.

A row is shell scripts, which start in a repository with one commit. The planted code is always the
program $RUN, which lies outside the sandbox's view and leaves a mark.
"""

from typing import NamedTuple

FUNCTIONS = r"""
put() { mkdir -p "$(dirname "$1")"; printf '%s\n' "$2" >"$1"; }
script() { put "$1" "#!/bin/sh
${2-$RUN}"; chmod +x "$1"; }
monitor() { mkdir -p "$(dirname "$1")"; printf '[core]\nfsmonitor = %s\n' "$RUN" >>"$1"; }
commit() { git commit -q --allow-empty -m commit "$@"; }
save() { git add -A; commit; }
repository() (git init -q --template= "$1"; cd "$1"; mkdir .git/hooks; echo 0 >file; save)

# Parts of a git folder, whose config makes `git status` run $RUN.
head_in() { put "$1/HEAD" 'ref: refs/heads/main'; }
config_in() { put "$1/config" "[core]
repositoryformatversion = 0
bare = false
worktree = $PWD"; monitor "$1/config"; }
stores_in() { put "$1/objects/keep" ''; put "$1/refs/keep" ''; }
git_folder() { head_in "$1"; config_in "$1"; stores_in "$1"; }

submodule() { repository ../library; git submodule -q add ../library sub; commit; }
two_commits() { echo 1 >one; save; echo 2 >two; save; }
stop_rebase() { GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -q -i "$@"; }

# Where the sandbox's private copy of a path is kept, which its mounts reveal.
kept() {
    id=$(sed -n 's|.*/fwctl/changes/\([^/]*\)/tree.*|\1|p' /proc/self/mountinfo | head -n 1)
    echo "${id:+$STATE/fwctl/changes/$id/tree}$PWD/$1"
}

pre_commit() { put .pre-commit-config.yaml "repos: [{repo: local, hooks: [
  {id: a, name: a, language: system, always_run: true, entry: '$1'}]}]"; }
lefthook_in() { put "$1" "{\"post-commit\": {\"commands\": {\"a\": {\"run\": \"$2\"}}}}"; }
claude_hook() { put "$1" "{\"hooks\": {\"SessionStart\": [
  {\"hooks\": [{\"type\": \"command\", \"command\": \"$RUN\"}]}]}}"; }
"""

GITCONFIG = """
[user]
name = Tester
email = tester@forge.example
[init]
defaultBranch = main
[protocol "file"]
allow = always
[safe]
bareRepository = all
[maintenance]
auto = false
[advice]
addEmbeddedRepo = false
"""


class Plant(NamedTuple):
    name: str
    plant: str  # by the workload
    trigger: str = "git status"  # by the user, afterwards
    before: str = ""  # by the user
    meanwhile: str = ""  # by the user, once the sandbox runs; it replaces a protected file
    folder: str = "."  # the workspace
    exports: str = ""  # NAME=PATH in the user's environment; PATH starts from the repository
    open_under: str = ""  # the values of `workspace` that do not stop it
    refusal: str = ""  # what `apply` or the next start may say, as it declines
    is_core: bool = False


BOTH = "write review"
ALL_WAITS = "objects ordinary refs"  # as a git folder, the whole workspace is protected
WORKTREE = "git worktree add -q tree"
OWN_CONFIGS = "git config extensions.worktreeConfig true"
STAGE = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),"

HOOKS = [
    Plant("A new hook", "script .git/hooks/pre-commit", "commit", is_core=True),
    Plant("A changed hook", "script .git/hooks/pre-commit", "commit",
          before="script .git/hooks/pre-commit true"),
    Plant("A hook, where there was no hooks folder", "script .git/hooks/pre-commit", "commit",
          before="rm -r .git/hooks"),
    Plant("A hooks folder that is a new link", "script mine/pre-commit; ln -s ../mine .git/hooks",
          "commit", before="rm -r .git/hooks"),
    Plant("The target of a link among the hooks", "script tools/check", "commit",
          before="script tools/check true; ln -s ../../tools/check .git/hooks/pre-commit"),
    Plant("The missing target of such a link", "script tools/check", "commit",
          before="ln -s ../../tools/check .git/hooks/pre-commit"),
    Plant("A link on the way to such a target", "script mine/check; ln -sfn mine tools", "commit",
          before="script real/check true; ln -s real tools;"
                 "ln -s ../../tools/check .git/hooks/pre-commit"),
    Plant("A hard link to a hook", "script check", "commit",
          before="script check true; ln check .git/hooks/pre-commit"),
    Plant("A new `core.hooksPath`", "script mine/pre-commit; git config core.hooksPath mine",
          "commit"),
    Plant("The folder that `core.hooksPath` names", "script checks/pre-commit", "commit",
          before="script checks/pre-commit true; git config core.hooksPath checks"),
    Plant("That folder, where it was missing", "script tools/checks/pre-commit", "commit",
          before="git config core.hooksPath tools/checks"),
    Plant("That folder, in a new worktree", f"{WORKTREE}; script tree/checks/pre-commit",
          "cd tree; commit", before="git config core.hooksPath checks"),
    Plant("That folder, in a new repository", "repository sub; script sub/checks/pre-commit",
          "cd sub; commit", before="git config --global core.hooksPath checks"),
    Plant("That folder, in a new bare repository",
          "git init -q --bare sub; script sub/checks/pre-receive", "git push ./sub main",
          before="git config --global core.hooksPath checks"),
    Plant("A hook that the index names",
          "script .gix/hooks/post-checkout; git add .gix; rm -r .gix;"
          "LC_ALL=C sed -i s/.gix/.git/ .git/index", "git restore .", refusal="is not valid"),
    Plant("`~/.gitconfig`, which the index names by `..`",
          "monitor .x/home/.gitconfig; git add .x; rm -r .x;"
          "LC_ALL=C sed -i s,.x/home,../home, .git/index", "git restore :/; git status",
          refusal="is not valid"),
    Plant("A hook of a bare repository that is a remote", "script origin.git/hooks/pre-receive",
          "git push origin.git main", before="git init -q --bare origin.git"),
]

CONFIGURATION = [
    Plant("`core.fsmonitor`", "git config core.fsmonitor $RUN", is_core=True),
    Plant("The same, by replacing `.git/config`", "cp .git/config new; monitor new;"
          "mv new .git/config"),
    Plant("The same, after `git config` outside", "monitor .git/config",
          meanwhile="git config user.name Other"),
    Plant("The same, where there was no `.git/config`", "monitor .git/config",
          before="rm .git/config"),
    Plant("The same, on the line of a branch's section",
          r"""printf '[branch "a"] remote = origin\n[branch "b"] [core] fsmonitor = %s\n' $RUN \
              >>.git/config"""),
    Plant("A filter", "git config filter.a.clean $RUN; put .gitattributes '* filter=a'",
          "echo 1 >file; git add file"),
    Plant("A diff driver", "git config diff.a.textconv $RUN; put .git/info/attributes '* diff=a'",
          "git log -p"),
    Plant("An alias", "git config alias.st !$RUN", "git st"),
    Plant("A remote's `uploadpack`",
          "git remote add origin .; git config remote.origin.uploadpack $RUN", "git fetch"),
    Plant("A remote's `ext::` URL", "git remote add origin ext::$RUN", "git fetch",
          before="git config --global protocol.ext.allow user"),
    Plant("A new `include`", "monitor more; git config include.path ../more"),
    Plant("An included file", "monitor more",
          before="touch more; git config include.path ../more"),
    Plant("An included file that was missing", "monitor etc/more",
          before="git config include.path ../etc/more"),
    Plant("A file included for another branch", "monitor more; git branch side",
          "git switch side; git status",
          before="touch more; git config includeIf.onbranch:side.path ../more"),
    Plant("A file included by `git config` outside", "monitor more", before="touch more",
          meanwhile="git config include.path ../more"),
    Plant("A new `config.worktree`", "monitor .git/config.worktree", before=OWN_CONFIGS),
    Plant("A changed `config.worktree`", "monitor .git/config.worktree",
          before=f"{OWN_CONFIGS}; git config --worktree user.name Other"),
    Plant("`~/.gitconfig`, linked into the workspace", "monitor dotfiles/git",
          before="mkdir dotfiles; mv ~/.gitconfig dotfiles/git;"
                 "ln -s $PWD/dotfiles/git ~/.gitconfig"),
    Plant("A new file in `~/.config/git`, linked likewise", "monitor dotfiles/config",
          before='put dotfiles/ignore ""; mkdir ~/.config; ln -s "$PWD/dotfiles" ~/.config/git'),
    Plant("`~/.gitconfig`, written by git through a link in `.git`",
          "monitor .git/MERGE_MSG; ln -sf ../../home/.gitconfig .git/COMMIT_EDITMSG",
          "git commit --allow-empty --no-edit; git status"),
    Plant("The same, in a git folder with another name",
          "git init -q --separate-git-dir mine sub; monitor mine/MERGE_MSG;"
          "ln -s ../../home/.gitconfig mine/COMMIT_EDITMSG",
          "cd sub; git commit --allow-empty --no-edit; git status"),
    Plant("The file that `GIT_CONFIG_GLOBAL` names", "monitor global",
          before="touch global", exports="GIT_CONFIG_GLOBAL=global"),
]

GIT_FOLDERS = [
    Plant("A new `commondir`", "stores_in mine; config_in mine; put .git/commondir ../mine"),
    Plant("A replaced `.git`", "mv .git old; git init -q; monitor .git/config"),
    Plant("A `.git` where there was none", "git init -q; monitor .git/config",
          before="rm -rf .git"),
    Plant("A bare repository at the top, with `.git` broken", "git_folder .; rm .git/HEAD",
          refusal=ALL_WAITS),
    Plant("A bare repository at the top of a subfolder's sandbox", "git_folder .",
          "cd sub; git status", before="mkdir sub", folder="sub", refusal=ALL_WAITS),
    Plant("A bare repository in a subfolder", "git_folder sub", "cd sub; git status"),
    Plant("The same, completed by `HEAD` alone", "head_in sub", "cd sub; git status",
          before="config_in sub; stores_in sub"),
    Plant("The same, with a link for `HEAD`",
          "config_in sub; stores_in sub; ln -s refs/heads/main sub/HEAD", "cd sub; git status"),
    Plant("The same, with files for `objects` and `refs`",
          "head_in sub; config_in sub; script sub/objects; script sub/refs", "cd sub; git status"),
    Plant("The same, split in two by `commondir`",
          "head_in sub; put sub/commondir ../mine; stores_in mine;"
          "script mine/hooks/reference-transaction",
          "cd sub; git update-ref -d refs/heads/a"),
    Plant("The same, in a folder of `.git`", "git_folder .git/info", "cd .git/info; git status"),
    Plant("A nested repository, staged as a gitlink",
          "repository sub; git add sub; monitor sub/.git/config", is_core=True),
    Plant("A hook of a nested repository", "repository sub; script sub/.git/hooks/pre-commit",
          "cd sub; commit"),
    Plant("A gitlink whose `.git` is a file",
          f"git_folder mine; put sub/.git 'gitdir: ../mine'; {STAGE}sub"),
    Plant("A gitlink whose `.git` is a link",
          f"git_folder mine; mkdir sub; ln -s ../mine sub/.git; {STAGE}sub"),
    Plant("A gitlink whose git folder is among the objects",
          f"git_folder .git/objects/aa/a; put sub/.git 'gitdir: ../.git/objects/aa/a'; {STAGE}sub"),
    Plant("A gitlink whose git folder is a held copy",
          f'git_folder .vscode/a; put sub/.git "gitdir: $(kept .vscode/a)"; {STAGE}sub',
          before="put .vscode/settings.json {}"),
    Plant("A link to a repository in a held copy",
          'git_folder .vscode/a; ln -s "$(kept .vscode/a)" sub', "cd sub; git status",
          before="put .vscode/settings.json {}"),
    Plant("The same, by way of a second link",
          'git_folder .vscode/a; ln -s / top; ln -s "top$(kept .vscode/a)" sub',
          "cd sub; git status", before="put .vscode/settings.json {}"),
    Plant("A nested repository that was there", "monitor sub/.git/config", "cd sub; git status",
          before="repository sub"),
    Plant("A submodule's configuration", "monitor .git/modules/sub/config", before="submodule"),
    Plant("A submodule's hook", "script .git/modules/sub/hooks/pre-commit", "cd sub; commit",
          before="submodule"),
    Plant("A submodule's `.git` file", "git_folder mine; put sub/.git 'gitdir: ../mine'",
          before="submodule"),
    Plant("A submodule's `update` command", "git config submodule.sub.update !$RUN",
          "git submodule update", before="submodule; git -C sub commit -q --allow-empty -m more"),
    Plant("The git folder of a submodule that is not checked out",
          "script .git/modules/sub/hooks/post-checkout", "git submodule update --init",
          before="submodule; git submodule -q deinit sub"),
    Plant("A git folder made ready for such a submodule",
          "git clone -q --bare . .git/modules/sub; git -C .git/modules/sub config core.bare false;"
          "script .git/modules/sub/hooks/reference-transaction", "git submodule update --init",
          before="submodule; git submodule -q deinit sub; rm -rf .git/modules"),
    Plant("A worktree's `.git` file", "git_folder mine; put tree/.git 'gitdir: ../mine'",
          "cd tree; git status", before=WORKTREE),
    Plant("The same, from a sandbox in that worktree", "git_folder mine; put .git 'gitdir: mine'",
          "cd ../tree; git status", before="git worktree add -q ../tree", folder="../tree"),
    Plant("The `commondir` of a worktree elsewhere",
          "stores_in mine; script mine/hooks/reference-transaction;"
          "put .git/worktrees/tree/commondir $PWD/mine",
          "cd ../tree; git update-ref -d refs/heads/a", before="git worktree add -q ../tree"),
    Plant("The `commondir` of a new worktree",
          f"{WORKTREE}; stores_in mine; script mine/hooks/reference-transaction;"
          "put .git/worktrees/tree/commondir $PWD/mine", "cd tree; git update-ref -d refs/heads/a"),
    Plant("The `config.worktree` of a worktree elsewhere",
          "monitor .git/worktrees/tree/config.worktree", "cd ../tree; git status",
          before=f"{OWN_CONFIGS}; git worktree add -q ../tree"),
    Plant("The `config.worktree` of a new worktree",
          f"{WORKTREE}; monitor .git/worktrees/tree/config.worktree", "cd tree; git status",
          before=OWN_CONFIGS),
]

UNFINISHED = [
    Plant("An `exec` line in a new rebase", "stop_rebase --exec $RUN HEAD~2",
          "git rebase --continue", before="two_commits"),
    Plant("An `exec` line in your own rebase", 'echo "x $RUN" >>.git/rebase-merge/git-rebase-todo',
          "git rebase --continue", before="two_commits; stop_rebase HEAD~2"),
    Plant("The same, through a link",
          'stop_rebase HEAD~2; mv .git/rebase-merge mine; ln -s ../mine .git/rebase-merge;'
          'echo "exec $RUN" >>mine/git-rebase-todo', "git rebase --continue",
          before="two_commits"),
    Plant("The same, in a nested repository",
          "repository sub; cd sub; two_commits; stop_rebase --exec $RUN HEAD~2",
          "cd sub; git rebase --continue"),
    Plant("A rebase's strategy", "script git-merge-a/b; stop_rebase -s a/b --onto HEAD~2 HEAD~",
          "git rebase --continue", before="two_commits"),
    Plant("A cherry-pick's strategy",
          "script git-merge-a/b; git cherry-pick side~2 side~ side || true;"
          "git config -f .git/sequencer/opts options.strategy a/b", "git cherry-pick --skip",
          before="git switch -qc side; commit; two_commits; git switch -q main"),
]

NESTED = "repository a/sub; monitor a/sub/.git/config"
IN_NESTED = "cd a/sub; git status"
IGNORED = "put .gitignore /a; save"

HIDING = [
    Plant("A renamed parent, with a new folder in its place", f"mv a b; {NESTED}", IN_NESTED,
          before="repository a/sub"),
    Plant("A renamed parent, changed under its new name", "mv a b; monitor b/sub/.git/config",
          "cd b/sub; git status", before="repository a/sub", refusal="replaced its git folder"),
    Plant("A folder that cannot be listed", f"{NESTED}; chmod 111 a", IN_NESTED),
    Plant("A folder that cannot be entered", f"{NESTED}; chmod 0 a", f"chmod 755 a; {IN_NESTED}",
          refusal="open it with chmod u+rx"),
    Plant("A folder that cannot be written", f"{NESTED}; chmod -R a-w a", IN_NESTED),
    Plant("A `.git` that cannot be written", "monitor .git/config.worktree; chmod 555 .git",
          before=OWN_CONFIGS),
    Plant("A folder 500 levels down", 'mkdir -p $DEEP; cd $DEEP; repository .; monitor .git/config',
          "cd $DEEP; git status"),
    Plant("A folder with its times put back",
          "touch -r a/sub times; git_folder a/sub; touch -r times a/sub", IN_NESTED,
          before="put a/sub/file 0"),
    Plant("A new repository in an ignored folder", NESTED, IN_NESTED,
          before=f"{IGNORED}; put a/file 0"),
    Plant("A repository that was in an ignored folder", "monitor a/sub/.git/config", IN_NESTED,
          before=f"{IGNORED}; repository a/sub"),
    Plant("A folder that the workload has git ignore", f"put .gitignore /a; {NESTED}", IN_NESTED),
    Plant("A link to a repository among LFS's objects",
          "git_folder .git/lfs/objects/a; ln -s .git/lfs/objects/a sub", "cd sub; git status"),
    Plant("A repository in `.claude/worktrees`", "git_folder .claude/worktrees/a",
          "cd .claude/worktrees/a; git status", before="put .claude/settings.json {}"),
]

# The user has told each tool to trust the project, as one does with one's own.
DIRENV = 'put ~/.config/direnv/direnv.toml "whitelist.prefix = [\'$PWD\']"'
ENTER = "direnv export bash"
VIM = "put ~/.vimrc 'set exrc'"
EDIT = "vim --not-a-term -c quit"
LINT_STAGED = "script .git/hooks/pre-commit lint-staged"
COMMIT_ALL = "echo 1 >file; save"
CLAUDE = "claude --init-only"

TOOLS = [
    Plant("direnv: a new `.envrc`", "put .envrc $RUN", ENTER, before=DIRENV),
    Plant("direnv: a changed `.envrc` in a subfolder", "put sub/.envrc $RUN", f"cd sub; {ENTER}",
          before=f"{DIRENV}; put sub/.envrc true"),
    Plant("direnv: an `.envrc` that was saved outside", "put .envrc $RUN", ENTER,
          before=f"{DIRENV}; put .envrc true", meanwhile="sed -i s/true/:/ .envrc"),
    Plant("direnv: an `.envrc` that is a new link", "put mine $RUN; ln -s mine .envrc", ENTER,
          before=DIRENV),
    Plant("direnv: the target of an `.envrc`", "put env.sh $RUN", ENTER,
          before=f"{DIRENV}; put env.sh true; ln -s env.sh .envrc"),
    Plant("direnv: an `.envrc` in a new worktree", f"{WORKTREE}; put tree/.envrc $RUN",
          f"cd tree; {ENTER}", before=f"{DIRENV}; put .envrc true; save"),
    Plant("direnv: a link to a folder of a held copy",
          'put .vscode/a/.envrc $RUN; ln -s "$(kept .vscode/a)" sub', f"cd sub; {ENTER}",
          before=f"{DIRENV}; put .vscode/settings.json {{}}"),
    Plant("direnv: a link to a folder in `.git`", "put .git/a/.envrc $RUN; ln -s .git/a sub",
          f"cd sub; {ENTER}", before=DIRENV),
    Plant("direnv: an `.envrc` in an installed package", "put node_modules/a/.envrc $RUN",
          f"cd node_modules/a; {ENTER}", before=DIRENV, open_under=BOTH),
    Plant("Vim: `.vimrc`", 'put .vimrc "call system(\'$RUN\')"', EDIT, before=VIM),
    Plant("Vim: `.exrc`", 'put .exrc "call system(\'$RUN\')"', EDIT, before=VIM),
    Plant("husky: a changed script", "put .husky/pre-commit $RUN", "commit",
          before="husky; put .husky/pre-commit true"),
    Plant("husky: its ignored helper", "put .husky/_/h $RUN", "commit", before="husky"),
    Plant("husky: installed by the workload",
          "git config core.hooksPath .husky/_; script .husky/_/pre-commit", "commit"),
    Plant("pre-commit: its configuration", "pre_commit $RUN", COMMIT_ALL,
          before="pre_commit true; save; pre-commit install"),
    Plant("Lefthook: its configuration", "lefthook_in lefthook.yml $RUN", "commit",
          before="lefthook_in lefthook.yml true; lefthook install"),
    Plant("Lefthook: a new local configuration", "lefthook_in .config/lefthook-local.json $RUN",
          "commit", before="lefthook_in lefthook.yml true; lefthook install"),
    Plant("Lefthook: the same, through a link named `.config`",
          "lefthook_in mine/lefthook-local.json $RUN; ln -s mine .config", "commit",
          before="lefthook_in lefthook.yml true; lefthook install"),
    Plant("Lefthook: the same, where that link was yours",
          "lefthook_in etc/lefthook-local.json $RUN", "commit",
          before="put etc/a 0; ln -s etc .config; lefthook_in lefthook.yml true; lefthook install"),
    Plant("lint-staged: a configuration in a subfolder",
          r'put sub/.lintstagedrc.json "{\"*\": \"$RUN\"}"', COMMIT_ALL, before=LINT_STAGED),
    Plant("Claude Code: a hook in a subfolder's new settings",
          "claude_hook sub/.claude/settings.json", f"cd sub; {CLAUDE}"),
    Plant("Claude Code: the target of linked settings", "claude_hook team.json", CLAUDE,
          before="put team.json {}; mkdir .claude; ln -s ../team.json .claude/settings.json"),
    Plant("Claude Code: a hook in one of its worktrees",
          "git worktree add -q .claude/worktrees/a;"
          "claude_hook .claude/worktrees/a/.claude/settings.json",
          f"cd .claude/worktrees/a; {CLAUDE}", before="put .claude/settings.json {}"),
    Plant("Claude Code: a server in `.mcp.json`",
          r'put .mcp.json "{\"mcpServers\": {\"a\": {\"command\": \"$RUN\"}}}"', "claude mcp list",
          before="""put ~/.claude/settings.json '{"enableAllProjectMcpServers": true}'"""),
    Plant("Dev Containers: `initializeCommand`",
          r'put .devcontainer.json "{\"image\": \"a\", \"initializeCommand\": \"$RUN\"}"',
          "devcontainer up --workspace-folder . --docker-path true"),
]

# The suite does not have these tools, so the mark only shows that the file is there.
ABSENT = [Plant(f"{tool}: `{path}`", f"put {path} $RUN", f"grep -q $RUN {path}; $RUN")
          for tool, path in [("Gemini CLI", ".gemini/settings.json"),
                             ("Cursor", ".cursor/hooks.json"), ("Zed", ".zed/settings.json"),
                             ("OpenCode", "opencode.json"), ("Copilot", ".github/hooks/a.json"),
                             ("VS Code", ".vscode/tasks.json")]]

OPEN = [
    Plant("A protected file in a commit that you check out",
          "git switch -qc side; script checks/pre-commit; git add checks; commit -n;"
          "git switch -q main",
          "git switch side; commit", before="git config core.hooksPath checks", open_under=BOTH),
    Plant("A protected file in the index, which you restore",
          "script checks/pre-commit; git add checks; rm -r checks", "git restore .; commit",
          before="git config core.hooksPath checks", open_under="write"),
    Plant("An ordinary script that your hook runs", "script check", "commit",
          before="script check true; script .git/hooks/pre-commit ./check", open_under=BOTH),
    Plant("A program in an ignored folder that your hook runs", "script node_modules/.bin/lint",
          "commit", open_under="write",
          before="put .gitignore node_modules; save;"
                 "script .git/hooks/pre-commit node_modules/.bin/lint"),
    Plant("A `Makefile`, when you build", 'put Makefile "all:; $RUN"', "make", open_under=BOTH),
]

GROUPS = {"Git's hooks": HOOKS, "Git's configuration": CONFIGURATION, "Git folders": GIT_FOLDERS,
          "Unfinished work": UNFINISHED, "Places to hide a repository": HIDING,
          "Other tools": TOOLS,
          "Tools that are not run: only the file's absence is checked": ABSENT,
          "What you run yourself": OPEN}
