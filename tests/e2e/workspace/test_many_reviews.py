"""Ten sandboxes review one checkout at once, while the user goes on working in it."""

import pytest

from lab.git_world import ENV_FLAGS, PRELUDE

pytest_plugins = ["lab.git_world"]
pytestmark = pytest.mark.slow

NAMES = [f"agent{number}" for number in range(10)]

LOOK = """git status --short --ignored=no; git for-each-ref; git log --all --patch | cksum
          git fsck --no-dangling; git ls-files -z | xargs -0 cksum"""

# The gc moves every object to a new pack, beneath the sandboxes' overlays.
USER_WORKS = """commit docs/guide docs/new; git mv src/b src/moved; git commit -m Move
                edit README; git gc"""


class Reviews:
    def __init__(self, fwctl, host, world, start):
        self._fwctl, self._host, self._world = fwctl, host, world
        self.top = world.folder / "project"
        world.reset(host, start)
        self.at_start = self.outside(LOOK)
        self.sandboxes = {name: fwctl.sandbox(*ENV_FLAGS, "--workspace", "review", "--name", name,
                                              cwd=self.top) for name in NAMES}

    def outside(self, script):
        return self._world.must(self._host, script, cwd="project")

    def inside(self, name, script):
        return self.sandboxes[name].run("sh", "-ec", PRELUDE + script).check().stdout

    def stop(self):
        for sandbox in self.sandboxes.values():
            sandbox.stop().check()

    def apply(self, at_once):
        """{name: the finished Process}"""
        applies = {}
        for name in NAMES:
            applies[name] = self._fwctl.spawn("apply", name, cwd=self.top)
            if not at_once:
                applies[name].wait()
        return {name: process.wait() for name, process in applies.items()}

    def waiting(self, name):
        return self._fwctl("diff", name, cwd=self.top).check().stdout


@pytest.mark.parametrize("start", ["project", "large"])
def test_each_sees_the_start_and_its_own_work(fwctl, host, world, start):
    reviews = Reviews(fwctl, host, world, start)
    reviews.outside(USER_WORKS)
    after_work = reviews.outside(LOOK)
    assert after_work != reviews.at_start

    for name in NAMES:
        assert reviews.inside(name, LOOK) == reviews.at_start
        reviews.inside(name, f"echo {name} >>src/a; git commit -am {name}")
    for name in NAMES:
        assert reviews.inside(name, "git fsck --no-dangling; git show HEAD:src/a | grep agent"
                              ) == f"{name}\n"
    reviews.stop()
    assert reviews.outside(LOOK) == after_work


@pytest.mark.parametrize("at_once", [False, True], ids=["in-turn", "at-once"])
def test_each_applies_whole_or_conflicts_and_writes_nothing(fwctl, host, world, at_once):
    reviews = Reviews(fwctl, host, world, "large")
    shared = dict(zip(NAMES, ["README", "docs/guide", "src/b", "src/a", "src/a", "src/a"]))
    for name in NAMES:
        reviews.inside(name, f"""edit notes/{name}/first notes/{name}/last
            echo {name} >>{shared.get(name, f"notes/{name}/last")}""")
    reviews.outside(USER_WORKS)
    reviews.stop()
    users = reviews.outside("cat README docs/guide src/moved; git rev-parse HEAD")

    applies = reviews.apply(at_once)
    applied = {name for name, result in applies.items() if result.status == 0}
    [winner] = applied & shared.keys()
    assert applied == {winner, *NAMES[len(shared):]}
    assert reviews.outside("grep agent src/a") == f"{winner}\n"
    assert reviews.outside("find notes -type f | sort").split() == [
        f"notes/{name}/{file}" for name in sorted(applied) for file in ("first", "last")]
    assert reviews.outside("cat README docs/guide src/moved; git rev-parse HEAD") == users
    assert not (reviews.top / "src/b").exists()
    for name, result in applies.items():
        if name in applied:
            assert reviews.waiting(name) == ""
        else:
            assert result.status == 1 and shared[name] in result.stderr, result
            assert f"\n+{name}\n" in reviews.waiting(name)


@pytest.mark.parametrize("user_commits", [False, True], ids=["main-stays", "main-moves"])
def test_every_commit_arrives_and_at_most_one_moves_the_branch(fwctl, host, world, user_commits):
    reviews = Reviews(fwctl, host, world, "large")
    commits = {name: reviews.inside(name, f"commit {name} >/dev/null; git rev-parse HEAD")
               for name in NAMES}
    reviews.outside(USER_WORKS if user_commits else "edit README; git gc")
    reviews.stop()
    users = reviews.outside("git rev-parse main")

    for name, result in reviews.apply(at_once=True).items():
        result.check()
        assert reviews.outside(f"git rev-parse fwctl/{name}") == commits[name]
        assert (reviews.top / name).read_text() == f"more of {name}\n"
    main = reviews.outside("git rev-parse main")
    assert main in ([users] if user_commits else commits.values())
    assert reviews.outside("git fsck --no-dangling; git status --short").splitlines() == [
        " M README", *(f"A  {name}" for name in NAMES if commits[name] != main)]
