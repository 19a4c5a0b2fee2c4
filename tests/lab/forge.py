"""A git repository, which sshd serves on port 22 and the web server under /git/."""

from .plan import GIT
from .waiting import wait_until

HOME = "/run/git"
README = "a project in the lab\n"

MAKE_REPOSITORY = """
git init -q --bare -b main project.git
git -C project.git config http.receivepack true
git init -q -b main draft
cat >draft/README
git -C draft add README
git -C draft -c user.name=Lab -c user.email=lab@git.example commit -q -m 'Add a README'
git -C draft push -q ../project.git main
"""

COPY_REPOSITORY = """
rm -rf "$1.git"
git init -q --bare -b main --object-format="$2" "$1.git"
git -C project.git fast-export main | git -C "$1.git" fast-import --quiet
cd "$1.git"
git config http.receivepack true
git config receive.advertisePushOptions true
git config receive.certNonceSeed lab
git config receive.certNonceSlop 600
git config receive.unpackLimit 1
"""

SSHD_CONFIG = """
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/client_key.pub
AuthenticationMethods publickey
AllowUsers git
StrictModes no
PidFile none
"""


class Forge:
    """The repository is git@NAME:project.git and https://NAME/git/project.git, under any name.

    `client_key` is the text of a private key that may log in, and `host_key` that of the server's
    public key.
    """

    def __init__(self, machine, folder):
        self._machine = machine
        folder.mkdir()
        machine.add_user(GIT, HOME, "/usr/bin/git-shell")
        machine.shell(f"mkdir /run/sshd; install -d -o git -g git {HOME}")
        machine.shell(MAKE_REPOSITORY, user=GIT, cwd=HOME, input=README)

        for name in ("host_key", "client_key"):
            machine.shell('ssh-keygen -q -t ed25519 -N "" -C lab -f "$1"', folder / name)
        self.client_key = (folder / "client_key").read_text()
        self.host_key = (folder / "host_key.pub").read_text()

        (folder / "sshd_config").write_text(SSHD_CONFIG.format(folder=folder))
        server = machine.start("/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config")
        wait_until(lambda: machine.accepts("::1", 22), lambda: f"{server} to listen")

    def create(self, name, object_format="sha1"):
        """Makes NAME.git afresh, with project.git's main. It takes options and signed pushes."""
        self._machine.shell(COPY_REPOSITORY, name, object_format, user=GIT, cwd=HOME)

    def refs(self, name):
        """The object that each ref of NAME.git names."""
        listed = self._machine.run("git", "-C", f"{HOME}/{name}.git", "show-ref", user=GIT).check()
        return dict(line.split()[::-1] for line in listed.stdout.splitlines())
