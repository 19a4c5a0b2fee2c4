"""A developer's day, outside and inside. lab/jobs.py says what a job is."""

import json

from lab import forge
from lab.jobs import Job, bind_tool, compare, each
from lab.origin import PORT, Origin
from lab.plan import ALLOWED, TESTER
from lab.web import page

TOOLS = ("tools",)

PROGRAM = {"main.c": """
#include <stdio.h>
static int twice(int number) { return 2 * number; }
int main(void) { printf("%d\\n", twice(21)); }
"""}

POOL = """
import concurrent.futures, multiprocessing, multiprocessing.shared_memory
if __name__ == "__main__":
    for method in "fork", "forkserver":
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            print(list(pool.map(abs, [-1, -2])))
    memory = multiprocessing.shared_memory.SharedMemory(create=True, size=1 << 20)
    memory.close(), memory.unlink()
"""

JAVA = """
class Main {
    public static void main(String[] arguments) throws Exception {
        System.out.println(System.getProperty("user.name") + System.getProperty("user.home"));
        System.out.println(java.nio.charset.Charset.defaultCharset());
        java.io.File.createTempFile("job", null).delete();
        System.out.println(new ProcessBuilder("true").start().waitFor() + " from a child");
    }
}
"""

DEV_SERVER = """
const server = require('http').createServer((_, response) => response.end('served'))
server.listen(0, 'localhost', async () => {
  console.log(await (await fetch(`http://localhost:${server.address().port}/`)).text())
  const fs = require('fs')
  fs.watch('.', (_, name) => { console.log('changed', name); process.exit() })
  fs.writeFileSync('edited', '')
})
"""

BUILDS = [
    Job("make", "make -j 2 >&2; make -q main; make install PREFIX=$PWD/stage >&2", "42",
        files=PROGRAM | {"Makefile": "main: main.o\ninstall:\n\tinstall -Ds main $(PREFIX)/main\n"},
        after="stage/main; stat -c '%U %A %n' main stage/main"),
    Job("cmake", "cmake -B build >&2; cmake --build build -j 2 >&2; build/sample", "42",
        files=PROGRAM | {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\n"
                                           "project(sample C)\nadd_executable(sample main.c)\n"}),
    Job("sanitizer", "cc -fsanitize=address,undefined main.c; ./a.out", "42", files=PROGRAM),
    Job("strace", "strace -fqe trace=chdir sh -c 'cd /' 2>&1", 'chdir("/")'),
    Job("gdb", """cc -g main.c
        gdb -batch -ex 'break twice' -ex run -ex 'set var number = 50' -ex continue a.out 2>&1 |
        grep -v 'process [0-9]'""", "\n100\n", files=PROGRAM, marks=TOOLS),
    Job("multiprocessing", "/usr/bin/python3 pool.py", "[1, 2]", files={"pool.py": POOL}),
    Job("java", "java -XX:TieredStopAtLevel=1 Main.java", "0 from a child",
        files={"Main.java": JAVA}, marks=TOOLS),
    Job("dev-server", "node server.js", "served\nchanged edited",
        files={"server.js": DEV_SERVER}, marks=TOOLS),
    Job("mise", "mise exec -- sh -c 'node; echo $STAGE'; mise run -q greet",
        "node 20.0.0\ntest\nhello",
        files={"mise.toml": "[tools]\nnode = '20.0.0'\n[env]\nSTAGE = 'test'\n"
                            "[tasks.greet]\nrun = 'echo hello'\n",
               "~/.config/mise/config.toml": "[settings]\noffline = true\n",
               "~/.local/share/mise/installs/node/20.0.0/bin/node":
                   "#!/bin/sh\necho node 20.0.0\n"},
        prepare=lambda host, _: {"PATH": f"{bind_tool(host, 'mise')}/env/bin:/usr/bin:/bin"},
        before="mise trust", marks=TOOLS),
]

REPOSITORY = "git init -q; echo one >file; git add file; git commit -qm Start"
GIT_CONFIG = {
    "~/.config/git/config": "[alias]\nlast = log -1 --format=%an:%ae:%s\n[pull]\nrebase = true\n"
                            "[core]\nexcludesFile = ~/.gitignore_global\n[merge]\n"
                            "conflictStyle = diff3\n[include]\npath = ~/dotfiles/git\n",
    "~/dotfiles/git": "[diff]\nnoprefix = true\n",
    "~/.gitignore_global": "*.swp\nfwctl.yaml\n",
    "~/.config/git/attributes": "*.txt text eol=crlf\n",
}


def keep_a_deploy_key(host, internet):
    host.put(host.home / ".ssh/known_hosts", f"{ALLOWED.name} {internet.forge.host_key}")
    host.put("deploy_key", internet.forge.client_key, 0o600)


def mock_github(host, internet):
    body = json.dumps({"full_name": "acme/app"}).encode()
    Origin(internet, answer=lambda _: ([("Content-Type", "application/json")], [body]))


VERSION_CONTROL = [
    Job("git-commit", "echo two >>file; touch a.swp new.txt; git diff; git add -A; "
                      "git commit -qm More; git last; git check-attr eol new.txt",
        "A Tester:tester@host.example:More", files=GIT_CONFIG, before=REPOSITORY,
        after="git log --stat; git status --short"),
    Job("git-conflict", """git switch -qc side; echo side >file; git commit -qam Side
        git switch -q trunk; echo trunk >file; git commit -qam Trunk
        git merge side || cat file; git merge --abort; git rebase -qX theirs side; git gc -q""",
        "|||||||", files=GIT_CONFIG, before=REPOSITORY, after="git log --all; git fsck"),
    Job("git-init", "mkdir new; cd new; git init -q; git branch --show-current", "trunk"),
    Job("git-hook", "echo two >file; git commit -qam More 2>&1", "checked",
        files={"~/.githooks/pre-commit": "#!/bin/sh\necho checked\n"},
        before=f"{REPOSITORY}; git config --global core.hooksPath ~/.githooks"),
    Job("git-lfs", """git lfs track '*.bin'; seq 1000 >data.bin; git add .gitattributes data.bin
        git commit -qm Data; git show HEAD:data.bin; rm data.bin; git checkout -q .; wc data.bin""",
        "oid sha256:", before=f"{REPOSITORY}; git lfs install", after="git lfs fsck", marks=TOOLS),
    Job("git-clone", f"git clone -q https://{ALLOWED.name}/git/project.git; cat project/README",
        forge.README, says=f"denied {ALLOWED.name}"),
    Job("git-fetch", "git fetch -q origin; git show origin/main:README", forge.README,
        before=f"git init -q; git remote add origin https://{ALLOWED.name}/git/project.git"),
    Job("git-ssh", """export GIT_SSH_COMMAND="ssh -i $PWD/deploy_key"
        git clone -q forge:project.git; cd project; git commit -q --allow-empty -m Nothing
        git push -q origin HEAD:job; git ls-remote origin job; git push -q origin :job""",
        "refs/heads/job", prepare=keep_a_deploy_key, says=f"denied {ALLOWED.name}",
        files={"~/.ssh/config": f"Host forge\nHostName {ALLOWED.name}\nUser git\n"}),
    Job("gh", f"GH_ENTERPRISE_TOKEN=made-up gh name https://{ALLOWED.name}:{PORT}/api/v3/repos/app",
        "acme/app", prepare=mock_github, says=f"denied {ALLOWED.name}", marks=TOOLS,
        files={"~/.config/gh/config.yml": "aliases:\n    name: api --jq .full_name\n"}),
]

FOREIGN_ARCHIVE = "mkdir d; echo text >d/f; tar cf a.tar --owner=7 --group=8 d; rm -r d"

FILES = [
    Job("tar", "tar xvf a.tar; tar czf b.tgz d; tar tzf b.tgz", "d/f", before=FOREIGN_ARCHIVE,
        after="stat -c '%U %G %A %n' d d/f"),
    Job("fakeroot", "fakeroot sh -ec 'tar xf a.tar; cp -a d e; chown 0:0 e; tar cf b.tar e'; "
                    "tar tvf b.tar --numeric-owner | cut -d' ' -f1,2", "7/8",
        before=FOREIGN_ARCHIVE, marks=TOOLS),
    Job("dpkg", "dpkg-query -W bash; dpkg -L bash | grep bin/bash; readlink -f /var/run/.", "bash"),
    Job("dpkg-deb", """mkdir -p root/DEBIAN; cp control root/DEBIAN; install -D /bin/true root/bin/x
        fakeroot sh -ec 'chown 7:8 root/bin/x; dpkg-deb -b root x.deb'""", " root/root ",
        files={"control": "Package: x\nVersion: 1\nArchitecture: all\nMaintainer: A Tester\n"
                          "Description: a sample\n"},
        after="dpkg -c x.deb | awk '{ print $1, $2, $6 }'", marks=TOOLS),
    Job("cp-a", "cp -a /usr/share/common-licenses .; chown 0 common-licenses 2>&1 || true",
        "not permitted", after="ls -l common-licenses"),
    Job("rsync", "rsync -a /usr/share/common-licenses .", "GPL", after="ls -l common-licenses",
        marks=TOOLS),
    Job("temporary-files", """for folder in /tmp /var/tmp /dev/shm; do
        file=$(mktemp -p $folder); cp /bin/echo $file; chmod +x $file; $file $folder; rm $file
        done; ls -d "$(mktemp -d | cut -c1-4)" """, "/var/tmp"),
    Job("shell", "bash -c 'diff <(echo a) <(echo a); mkfifo p; echo piped >p & cat p; rm p; "
                 "flock . nice timeout 99 id -un; echo $LOGNAME; umask; "
                 " hostname; getent hosts localhost; nproc'",
        TESTER.name),
    Job("terminal", "script -qec 'test -t 0 && tput colors' /dev/null", "256"),
    Job("tmux", """tmux new -d 'echo "$TERM" >seen; tmux wait -S ran; cat'
        tmux wait ran; tmux show -g prefix; tmux kill-server; cat seen""", "prefix C-",
        marks=TOOLS),
    Job("gpg", """mkdir -m 700 keys; export GNUPGHOME=$PWD/keys; echo text >file
        gpg -q --batch --passphrase '' --quick-gen-key job@host.example ed25519 2>/dev/null
        gpg -q --clearsign file; gpg -qd file.asc; gpgconf --kill all""", "text", marks=TOOLS),
    Job("curl", f"curl -sS https://{ALLOWED.name}/", page(ALLOWED.name),
        says=f"denied {ALLOWED.name}"),
    Job("sqlite", """sqlite3 db 'pragma journal_mode = wal; create table t(n)' \\
        'insert into t values (42); vacuum'""", "42", after="sqlite3 db 'select * from t'",
        marks=TOOLS),
    Job("postgresql", """PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH
        initdb -N data >&2; pg_ctl -D data -o '-F -k /tmp' -l log start >&2
        for at in /tmp localhost; do psql -h $at -Atc 'select user, 6 * 7' postgres; done
        pg_ctl -D data -m immediate stop >&2""", f"{TESTER.name}|42", marks=TOOLS),
]


@each(BUILDS + VERSION_CONTROL + FILES)
def test_a_job_gives_the_same_result_inside(job, fwctl, host, internet):
    compare(job, fwctl, host, internet)
