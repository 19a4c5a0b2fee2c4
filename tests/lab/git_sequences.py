"""Everyday uses of git, and what each may do differently in a sandbox.

git_world.py has the starts, and the shell functions `edit`, `commit`, `program` and `fails`.
"""

import dataclasses

from .fwctl import allow
from .git_world import FORGE_URL
from .plan import ALLOWED


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`held` paths are named by fwctl, and then applied by name. After that exactly the aspects in
    `differs` differ, and fwctl has said each phrase of `says`.

    The aspects are output, exit, files, refs, head, status (with the index), config, worktrees,
    objects (as `git fsck` finds them) and after.
    """

    held: tuple = ()
    differs: frozenset = frozenset()
    says: tuple = ()


def held(*paths):
    return Outcome(paths)


def differs(aspects, phrase, *more, held=()):
    return Outcome(held, frozenset(aspects.split()), (phrase, *more))


@dataclasses.dataclass
class Row:
    name: str
    script: str
    start: str = "project"
    workspace: str = "project"
    before: str = ""  # runs outside, first
    after: str = ""  # runs outside, last; its output is compared
    status: int = 0
    flags: tuple = ()
    write: Outcome = Outcome()
    review: Outcome = Outcome()
    both: dataclasses.InitVar[Outcome | None] = None
    marker: str | None = "slow"

    def __post_init__(self, both):
        if both:
            self.write = self.review = both


CORE = {"marker": None}
BARE = {"start": "remote", "flags": ("--write", "../origin.git")}
FORGE = {"start": "forge", "flags": allow(ALLOWED.name)}
LIBRARY = {"start": "library", "flags": ("--read", "../library.git")}
SUBMODULE = LIBRARY | {"start": "submodule"}
LFS = {"start": "lfs", "marker": "tools"}

CONFIG = ".git/config"

# What `apply` leaves, since taking it would lose commits, a name or a reflog of the user's.
REWRITTEN = differs("refs head status", "the sandbox rewrote it", "refs/fwctl/review/heads/")
DELETED = differs("refs", "apply deletes no ref")

# A protected file is a mount point under `write`.
STUCK = ".envrc is protected, so it cannot be removed or replaced"


def unfinished(aspects, operation):
    return differs(aspects, f"the {operation} is unfinished", "fwctl run --resume review")


HISTORY = [
    Row("look", "git status; git log --graph --all --stat; git blame README; git grep more"),
    Row("commit", "commit src/a new; git log --oneline", **CORE),
    Row("commit-nothing", "git commit -m Nothing", status=1),
    Row("commit-and-leave-more", "commit src/a; edit src/a src/b new; git add src/b"),
    Row("commit-the-user's-work", "git commit -am Theirs",
        before="edit src/a new; git add new; edit untracked"),
    Row("commit-beside-the-user's-work", "commit docs/guide", before="edit src/a untracked"),
    Row("commit-modes-and-links", "chmod +x README; chmod -x run.sh; ln -sfn src link; "
        "rm src/b; ln -s a src/b; git commit -am Modes"),
    Row("commit-odd-names", r"""edit 'a b' 'é' ./-n '"q"' "$(printf 'new\nline')"
        printf '\0\377' >binary; : >empty; git add .; git commit -m Names"""),
    Row("commit-an-ignored-file", "edit build/kept; git add -f build/kept; git commit -m Kept"),
    Row("amend", "edit src/a; git commit -a --amend --no-edit", review=REWRITTEN),
    Row("stage", "edit src/a new later; git add src/a new; git add -N later; edit src/a; "
        "git rm --cached src/b; git status -s", **CORE),
    Row("unstage", "git restore --staged src/a; git restore src/b",
        before="edit src/a src/b; git add src/a"),
    Row("assume-unchanged", "git update-index --assume-unchanged src/a; "
        "git update-index --skip-worktree src/b; edit src/a src/b; git status -s"),
    Row("move-folders", "git mv src lib; git mv docs lib/docs; git commit -m Move", **CORE),
    Row("swap-a-file-and-a-folder", "git rm -r README docs; commit README/first docs"),
    Row("clean-ignored", "git clean -fdx", before="edit debug.log",
        review=held("build", "debug.log")),
    Row("exclude", "echo notes >>.git/info/exclude; git status -s", before="edit notes"),
    Row("revert", "git revert HEAD~; git log --oneline"),
    Row("cherry-pick-conflict", "fails git cherry-pick clash; git checkout --theirs src/b; "
        "git add src/b; git cherry-pick --continue"),
    Row("reset-files", "git reset --hard", before="edit src/a new; git add new"),
    Row("reset-hard", "git reset --hard HEAD~2", review=REWRITTEN),
    Row("reset-and-back", "git reset --hard v1; git reset --hard 'HEAD@{1}'; git reflog -3"),
    Row("stash-and-pop", "edit src/a new; git stash -u; git status -s; git stash pop"),
    Row("stash", "git stash; git stash list", before="edit src/a",
        review=differs("refs", "git stash apply refs/fwctl/review/stash/0")),
    Row("pop-the-user's-stash", "git stash pop", before="edit src/a; git stash",
        review=differs("refs", "the stash keeps the entries")),
    Row("bisect", "git bisect start main v1; git bisect run sh -c '[ $(wc -l <src/b) = 1 ]'; "
        "git bisect reset"),
    Row("tag", "git tag light; git tag -am Second v2 HEAD~; git tag -n; git describe"),
    Row("notes", "git notes add -m Noted; git log -1"),
    Row("format-patch-and-am", "git format-patch -o /tmp/patches main..feature; "
        "git am /tmp/patches/*; rm -r /tmp/patches"),
    Row("diff-index", "git diff-index --exit-code HEAD; git diff-files --exit-code", **CORE),
    Row("diff-index-afterwards", "commit src/a new", after="git diff-index --exit-code HEAD"),
]

BRANCHES = [
    Row("branch-and-commit", "git switch -c work; commit src/a", **CORE),
    Row("commit-on-two-branches", "git switch feature; commit src/a; git switch main; commit new"),
    Row("branch-delete", "git branch -d merged", review=DELETED),
    Row("branch-rename", "git branch -m feature topic", review=DELETED),
    Row("switch", "git switch feature"),
    Row("commit-detached", "git switch --detach; commit src/a"),
    Row("merge-fast-forward", "git merge ahead"),
    Row("merge", "git merge feature; git log --graph --oneline"),
    Row("merge-conflict-resolved", "fails git merge clash; git diff; echo both >src/b; "
        "git commit -a --no-edit", **CORE),
    Row("merge-conflict-left", "git merge clash", status=1, review=unfinished("status", "merge")),
    Row("finish-the-user's-merge", "echo both >src/b; git commit -a --no-edit",
        before="fails git merge clash", review=differs("status", "git merge --quit")),
    Row("rerere", "git config rerere.enabled true; fails git merge clash; echo both >src/b; "
        "git commit -a --no-edit; git reset --hard HEAD~; fails git merge clash; "
        "git commit -a --no-edit", both=held(CONFIG)),
    Row("rebase-a-new-branch", "git switch -c work v1; commit new; git rebase main"),
    Row("rebase", "git rebase main feature", review=REWRITTEN),
    Row("rebase-autosquash", "commit new; commit src/a; edit new; git commit -a --fixup HEAD~; "
        "git rebase -i --autosquash --exec 'test -f new' HEAD~3"),
    Row("rebase-conflict-aborted", "fails git rebase clash; git rebase --abort"),
    Row("rebase-conflict-left", "git rebase clash", status=1,
        after="git checkout --theirs src/b; git add src/b; git rebase --continue",
        review=unfinished("head status after", "rebase")),
]

PROTECTED = [
    Row("switch-across-.vscode", "git switch editor; git status -s; cat .vscode/*",
        both=held(".vscode/settings.json"), **CORE),
    Row("switch-across-.vscode-and-commit", "git switch editor; edit README; git commit -am More; "
        "git switch main; git diff --stat main editor"),
    Row("switch-across-.claude", "git switch agent; git status -s", both=held(".claude")),
    Row("switch-across-.envrc", "git switch direnv; git status -s; cat .envrc",
        write=differs("files output status", STUCK), review=held(".envrc"), **CORE),
    Row("switch-to-no-.vscode", "git switch no-editor; git status -s", review=held(".vscode"),
        write=differs("files", ".vscode is protected, so it cannot be removed", held=(".vscode",))),
    Row("switch-to-a-new-.vscode", "git switch nested; git status -s", both=held("docs/.vscode")),
    Row("merge-across-.vscode", "commit README; git merge editor; git status -s",
        both=held(".vscode/settings.json")),
    Row("merge-across-.envrc", "git merge direnv; git status -s", review=held(".envrc"),
        write=differs("exit output files refs head status", STUCK)),
    Row("rebase-across-.claude", "git switch -c work; commit new; git rebase agent",
        both=held(".claude")),
    Row("stash-across-.claude", "edit .claude/settings.json .claude/new; git stash -u; "
        "git status -s; git stash pop", both=held(".claude")),
    Row("stash-across-.envrc", "git stash; git status -s; git stash pop", before="edit .envrc",
        write=differs("exit output refs", STUCK)),
    Row("commit-.envrc", "commit .envrc", both=held(".envrc")),
    Row("move-a-folder-that-holds-.vscode", "git mv docs manual; git commit -m Move",
        before="git switch nested", review=held("docs/.vscode", "manual/.vscode")),
]

SETTINGS = [
    Row("config-name", "git config user.name Other; git config pull.rebase true; "
        "git config user.name", both=held(CONFIG)),
    Row("config-alias", "git config alias.hello '!echo hello'; git hello", both=held(CONFIG)),
    Row("hook-runs", "commit src/a", before="program .git/hooks/pre-commit 'echo checked'"),
    Row("hook-installed", "program .git/hooks/pre-commit 'echo checked'; commit src/a",
        both=held(".git/hooks/pre-commit")),
    Row("husky-installed", "program .husky/pre-commit 'echo checked'; "
        "git config core.hooksPath .husky; commit src/a", both=held(CONFIG, ".husky"), **CORE),
    Row("hooks-path-edited", "program checks/pre-commit 'echo new'; git commit -am Check",
        before="program checks/pre-commit 'echo old'; git add checks; git commit -m Checks; "
        "git config core.hooksPath checks", both=held("checks/pre-commit")),
    Row("sparse-set", "git sparse-checkout set src .vscode .claude; ls; git status"),
    Row("sparse-commit", "commit src/a; git merge feature; ls",
        before="git sparse-checkout set src"),
    Row("sparse-disable", "git sparse-checkout disable; ls",
        before="git sparse-checkout set src .vscode .claude"),
]

REMOTES = [
    Row("remote-add", f"git remote add up {FORGE_URL}; git remote add fork git@git.example:fork; "
        "git remote -v; git fetch up", **FORGE),
    Row("remote-add-a-path", "git remote add up ../origin.git; git fetch up", **BARE,
        both=held(CONFIG)),
    Row("remote-set-url", "git remote set-url origin https://git.example/moved.git", **FORGE,
        both=held(CONFIG)),
    Row("remote-rename", "git remote rename origin up; git status -sb", **FORGE, review=DELETED),
    Row("pull", "git pull --ff-only", **FORGE),
    Row("pull-rebase", "commit src/a; git pull --rebase; git push", **BARE),
    Row("push-u", "git switch -c work; commit src/a; git push -u origin work; git status -sb",
        after="git ls-remote; git pull", **FORGE, **CORE),
    Row("push-refused", "commit src/a; git push", status=1, **BARE),
    Row("switch-to-a-remote-branch", "git fetch; git switch news; git status -sb", **FORGE),
    Row("set-upstream", "git branch -u origin/shared feature; git branch --unset-upstream; "
        "git branch -vv", **FORGE),
    Row("clone-inside", f"git clone {FORGE_URL} inner; cd inner; commit README", **FORGE,
        review=held("inner/.git", "inner/.claude", "inner/.envrc", "inner/.vscode")),
    Row("clone-here", "git clone ../library.git .; git log --oneline", **LIBRARY,
        before="find . -mindepth 1 -delete", review=held(".git")),
    Row("init", "git init -b main; commit README", start="empty", review=held(".git")),
    Row("first-commit", "commit README", start="empty", before="git init -b main"),
]


def worktree(top):
    """Its git folder, and the protected files that the project tracks."""
    names = ".git", ".claude", ".envrc", ".vscode"
    return held(".git/worktrees", *(f"{top}/{name}" for name in names))


WORKTREES = [
    Row("worktree-under-.claude", "git worktree add -b work .claude/worktrees/work; "
        "cd .claude/worktrees/work; commit src/a; git status -s", **CORE,
        review=worktree(".claude/worktrees/work")),
    Row("worktree-add-and-remove", "git worktree add -b work trees; (cd trees; commit src/a); "
        "git worktree remove trees; git merge work"),
    Row("worktree-made-before", "cd .claude/worktrees/work; commit src/a",
        before="git worktree add -b work .claude/worktrees/work"),
    Row("worktree-remove", "git worktree remove trees", before="git worktree add trees feature",
        review=worktree("trees"),
        write=differs("exit output files refs head status config worktrees objects", STUCK)),
    Row("worktree-prune", "git worktree prune -v; git worktree list; fails git switch feature",
        start="worktree", **CORE),
    Row("worktree-prune-a-stale-one", "git worktree prune -v; git worktree list",
        start="worktree", before="rm -r ../linked", review=held(".git/worktrees")),
    Row("in-a-worktree-commit", "commit src/a; git status", start="worktree", workspace="linked"),
    Row("in-a-worktree-branch", "git switch -c work; git merge main; git branch -u main; git gc",
        start="worktree", workspace="linked"),
]

SUBMODULES = [
    Row("submodule-commit", "(cd lib; commit code); git commit -am Newer", **SUBMODULE),
    Row("submodule-update", "git switch old-library; git submodule update", **SUBMODULE),
    Row("submodule-switch", "git switch --recurse-submodules old-library", **SUBMODULE),
    Row("submodule-init", "git submodule update --init", **SUBMODULE,
        before="git submodule deinit lib; rm -rf .git/modules",
        write=held(CONFIG), review=held(CONFIG, ".git/modules", "lib/.git")),
    Row("submodule-add", 'git submodule add "$PWD/../library.git" lib; git commit -m Library',
        **LIBRARY, write=held(CONFIG), review=held(CONFIG, ".git/modules", "lib/.git")),
    Row("submodule-deinit", "git submodule deinit lib", **SUBMODULE,
        write=held(".git/modules/lib/config"), review=held(".git/modules/lib/config", "lib/.git")),
    Row("in-a-submodule", "git switch -c work; commit code", **SUBMODULE | {"flags": ()},
        workspace="project/lib"),
]

STORAGE = [
    Row("gc", "commit src/a; git gc --prune=now; git count-objects; git fsck"),
    Row("large-commit", "commit src/a; git merge feature; git fsck", start="large"),
    Row("large-gc", "commit src/a; git gc --prune=now; git count-objects; git fsck", start="large"),
    Row("large-clean", "git clean -fdx", start="large",
        review=differs("exit output files", "build is a mount point", held=("build",))),
    Row("lfs-commit", "seq 3000 >new.bin; git add .; git commit -m New; git lfs ls-files; "
        "git show HEAD:new.bin", after="rm new.bin; git restore .; cksum new.bin", **LFS),
    Row("lfs-switch", "git switch more-data; cksum data.bin; git lfs fsck", **LFS),
    Row("lfs-two-versions", "commit data.bin; commit data.bin",
        after="git restore -s HEAD~ data.bin; cksum data.bin", **LFS),
    Row("lfs-install", "git lfs install --local; git lfs track '*.bin'; commit data.bin",
        after="git lfs fsck", marker="tools", both=held(CONFIG, ".git/hooks")),
]

SEQUENCES = [*HISTORY, *BRANCHES, *PROTECTED, *SETTINGS, *REMOTES, *WORKTREES, *SUBMODULES,
             *STORAGE]
