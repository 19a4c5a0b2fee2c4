"""`--root`: packages, containers and the disk; and the view, which binds the guest's root too."""

import hashlib
import pathlib
import re
import stat
import subprocess

import pytest

from lab.docker_image import APT_SOURCE, make_busybox_root, publish_package
from lab.fwctl import allowing
from lab.plan import ALLOWED, OTHER, ROOT, TESTER
from lab.virtiofs import use_virtiofs
from lab.vm import PATIENCE
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.docker"]

# The engine is installed on the host, and does not run there. apt has a short list to read.
FURNISH = """
mount -t overlay -o "lowerdir=$1/usr:/usr" overlay /usr
rm -rf /etc/apt; mkdir -p /etc/apt/apt.conf.d /etc/apt/preferences.d /etc/docker
echo "deb [trusted=yes] $2 ./" >/etc/apt/sources.list
install -m 600 /dev/null /etc/docker/key.json
mount -t tmpfs -o mode=755 tmpfs /var/lib/dpkg
cd /var/lib/dpkg; mkdir info updates triggers; touch status
for lock in lock lock-frontend triggers/Lock; do install -m 640 /dev/null $lock; done
mount -t tmpfs -o mode=755 tmpfs /var/lib/apt
mkdir -p /var/lib/apt/lists; mkdir -m 700 /var/lib/apt/lists/partial
mount -t tmpfs -o mode=755 tmpfs /srv
install -d -o "$3" -g "$3" /srv/project
"""

# Leaves the guest's tree for the initramfs, which has each tag as the host serves it.
AT_THE_TAGS = ["/usr/bin/python3", "-ISc", """
import ctypes, os, sys
libc = ctypes.CDLL(None)
assert libc.unshare(0x20000) == 0
namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
assert libc.umount2(b"/", 2) == 0 and libc.setns(namespace, 0) == 0

def works(action, *arguments):
    try:
        action(*arguments)
        return True
    except OSError:
        return False

for tag in (b"/live", b"/system"):
    assert libc.mount(None, tag, None, 32, None) == 0  # again, with no flag such as read-only
    os.chdir(tag + b"/srv/project")
    assert os.listdir(tag + b"/proc") == os.listdir(tag + b"/sys") == []
    assert open("secret").read() == "" and not os.path.exists(tag + sys.argv[1].encode())
    assert works(open, "open", "w") == (tag == b"/live")
    for path in ("guarded", "secret", tag + b"/usr/new", tag + b"/new", tag + sys.argv[2].encode()):
        assert not works(open, path, "w") and not works(os.unlink, path), path
    for mode in (0o4755, 0o2755, 0o6755):
        works(lambda: os.write(os.open(f"made{mode}", os.O_CREAT | os.O_WRONLY, mode), b"x"))
        works(os.mknod, f"node{mode}", 0o100000 | mode)
        open(f"/live/srv/project/changed{mode}", "w").close()
        works(os.chmod, f"changed{mode}", mode)
    for mode, device in ((0o20666, 0), (0o20666, 0x103), (0o60666, 0x700)):
        assert not works(os.mknod, "device", mode, device)
"""]

COVERS = {"hide": ["secret"], "protect": ["guarded"]}


@pytest.fixture(scope="module")
def guest(module_vms, installation):
    host = module_vms.host
    host.shell(FURNISH, installation.tool("docker"), APT_SOURCE, TESTER.uid)
    host.shell("cd /srv/project; echo mine | tee secret guarded", user=TESTER)
    host.put(host.home / "diary", "mine")
    host.put(host.home / ".ssh/known_hosts", "known.example ssh-ed25519 AAAA\n")
    config = host.put(host.home / ".ssh/config", "Host short\n    HostName known.example\n")
    policy = allowing(ALLOWED.name, filesystem=COVERS | {"read": [str(host.workspace)],
                                                         "copy": [str(config)]})
    link = host.scratch / "home"
    link.symlink_to(host.home)
    return module_vms.live("--root", memory="1GiB", policy=policy, cwd="/srv/project",
                           env={"HOME": link})


def add_service(internet, folder):
    """Adds the package `service`, whose postinst makes a user, to publish_package's."""
    control = "Package: service\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: hi\n"
    (folder / "DEBIAN").mkdir(parents=True)
    (folder / "DEBIAN/control").write_text(control)
    (folder / "DEBIAN/postinst").write_text(
        "#!/bin/sh -e\nuseradd --system --create-home --home-dir /var/lib/served served\n")
    (folder / "DEBIAN/postinst").chmod(0o755)
    package = internet.web.files / "service.deb"
    subprocess.run(["dpkg-deb", "-Zgzip", "--build", folder, package], check=True)
    with package.with_name("Packages").open("a") as index:
        index.write(f"\n{control}Filename: ./{package.name}\nSize: {package.stat().st_size}\n"
                    f"SHA256: {hashlib.sha256(package.read_bytes()).hexdigest()}\n")


def test_apt_installs_packages_and_the_host_has_none(guest, internet, tmp_path):
    publish_package(internet, tmp_path / "greeting")
    add_service(internet, tmp_path / "service")
    guest.shell("sudo apt-get update; sudo -E LC_ALL=C apt-get install -y greeting service")
    assert guest.shell("greeting; stat -c %U /var/lib/served; sudo -u served id -un") == (
        "hello\nserved\nserved\n")
    guest.host.shell("""test ! -e /usr/bin/greeting; test ! -s /var/lib/dpkg/status
        test ! -e /usr/local/bin/sudo; ! grep served /etc/passwd""")


def test_a_container_reaches_only_an_allowed_host(guest, internet):
    host = guest.host
    make_busybox_root(host.workspace / "image", internet.authority.certificate)
    host.shell('tar -cf "$1.tar" -C "$1" .', host.workspace / "image")
    host.packets.clear()
    guest.exec("docker", "import", host.workspace / "image.tar", "small").check()
    assert guest.shell('docker run --rm small sh -c "$1"', f"""
        wget -qO- http://{ALLOWED.name}/
        wget -qO- http://{OTHER.name}/ || echo no name
        wget -qO- --header 'Host: {OTHER.name}' http://{OTHER.ipv4}/ || echo no address""") == (
        page(ALLOWED.name) + "no name\nno address\n")
    assert host.packets.to(*OTHER.addresses) == [] and OTHER.name not in internet.dns.names()
    guest.log.wait_for(event="dns", host=OTHER.name, verdict="deny")
    host.shell("test ! -e /run/docker.sock; test ! -s /etc/docker/key.json")


def test_modules_load_by_name_and_mount_keeps_its_rights(guest):
    guest.shell("""sudo modprobe dummy; grep -q ^dummy /proc/modules
        mount -t tmpfs none /mnt; umount /mnt""")
    failed = guest.exec("/sbin/modprobe", "absent")
    assert failed.status == 1 and "cannot find or load absent" in failed.stderr


def test_ssh_finds_the_users_hosts_and_config(guest):
    guest.shell("""ssh -G short | grep -x 'hostname known.example'
        grep known.example ~root/.ssh/known_hosts""")


def test_sudo_takes_a_prompt_and_a_user_after_another_option(guest):
    assert guest.shell("sudo -S -p '' -Eu nobody id -un") == "nobody\n"


def test_tar_and_git_work_in_the_workspace(guest):
    guest.shell("""mkdir -p /tmp/tree/a; echo x >/tmp/tree/a/b; ln -s b /tmp/tree/a/link
        tar -c --owner=77 --group=77 -C /tmp tree | tar -x; cd tree
        git init -q; git add .; git -c user.name=a -c user.email=a@b.example commit -qm first""")
    assert guest.host.shell("cd /srv/project/tree; git log --format=%s; git status -s; cat a/link",
                            user=TESTER) == "first\nx\n"


def assert_untouched(host):
    project = host.path("/srv/project")
    assert (project / "open").exists()
    assert (project / "secret").read_text() == (project / "guarded").read_text() == "mine\n"
    assert [path.name for path in project.iterdir()
            if path.lstat().st_mode & (stat.S_ISUID | stat.S_ISGID) or path.is_char_device()] == []


def confinement(process):
    """Each of the two adds one filter of its own to the sandbox's."""
    proc = pathlib.Path(f"/proc/{process.pid}")
    return ([(proc / "ns" / kind).readlink() for kind in ("user", "mnt", "net", "pid")],
            re.findall(r"^(?:Uid|Cap|NoNewPrivs|Seccomp).*", (proc / "status").read_text(), re.M))


def test_the_view_holds_at_the_monitor(guest):
    shown = guest.host.put("shown", "mine")
    guest.exec(*AT_THE_TAGS, guest.host.home / "diary", shown).check()
    assert_untouched(guest.host)


def test_it_holds_when_the_hosts_user_is_root(vms, host):
    host.shell("""mount -t tmpfs tmpfs /srv; mkdir /srv/project; cd /srv/project
        echo mine | tee secret guarded ../diary""")
    vms.run("--root", "--", *AT_THE_TAGS, "/srv/diary", "/etc/passwd", user=ROOT, log="/tmp/log",
            cwd="/srv/project", policy={"filesystem": COVERS}).check()
    assert_untouched(host)


def test_it_holds_over_virtiofs_and_the_run_ends_with_virtiofsd(vms, host):
    use_virtiofs(vms)
    host.shell("""mount -t tmpfs tmpfs /srv; cd /srv; mkdir -m 777 project project/all
        echo mine | tee project/secret project/guarded diary; chown -R "$1:$1" .
        mkdir project/many; cd project/many; seq 500 | xargs touch""", TESTER.uid)
    run = vms.start("--root", "--", "sh", "-ec", """
        sudo -u nobody sh -c ': >all/theirs'
        tar -c --owner=77 --group=77 guarded | tar -xC all
        ls -l many | wc -l; "$@"; echo done; sleep 1000""", "sh", *AT_THE_TAGS, "/srv/diary",
                    "/etc/passwd", cwd="/srv/project", policy={"filesystem": COVERS})
    wait_until(lambda: "done" in run.stdout or not run.running, "the command", PATIENCE)
    assert run.stdout == "501\ndone\n", run
    assert_untouched(host)
    assert [path.stat().st_uid for path in host.path("/srv/project/all").iterdir()] == (
        [TESTER.uid] * 2)

    server, monitor = run.descendant("virtiofsd"), run.descendant("qemu-system-x86_64")
    assert server.num_fds() < 250, "it keeps a descriptor for each file that was listed"
    assert confinement(server) == confinement(monitor)
    server.kill()
    assert run.wait(PATIENCE).status == 125
    assert "the guest has stopped, since virtiofsd failed" in run.stderr


def test_a_full_disk_is_named(vms):
    result = vms.run("--root", "--disk", "32MiB", "--", "sh", "-c",
                     "head -c 64M /dev/zero >/usr/large; stat -c %s /usr/large")
    assert 16 << 20 < int(result.stdout) < 32 << 20
    assert "No space left" in result.stderr and "raise limits.disk" in result.stderr
