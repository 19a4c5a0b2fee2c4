"""What is installed or shipped. FWCTL_DIST names the output of scripts/package."""

import json
import os
import pathlib
import platform
import re
import shutil
import subprocess

import pytest

from lab.docker import DEPLOY, REPOSITORY, policy_folder
from lab.docker_image import add_curl, make_busybox_root
from lab.fwctl import Fwctl, allow, allowing
from lab.machine import PATH
from lab.plan import ALLOWED, OTHER, TESTER
from lab.web import page
from test_deploy_feature import Project

pytest_plugins = ["lab.docker"]

ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
LANDING_PADS = {"amd64": r"endbr64", "arm64": r"\bbti\b|paciasp"}

FILES = {"bin/fwctl", "share/man/man1/fwctl.1", "share/man/man5/fwctl.yaml.5",
         "share/bash-completion/completions/fwctl", "share/zsh/site-functions/_fwctl",
         "share/fish/vendor_completions.d/fwctl.fish", "share/doc/fwctl/LICENSE",
         "share/doc/fwctl/GPL-3", "share/doc/fwctl/copyright",
         "share/fwctl/apparmor/fwctl", "share/fwctl/apparmor/setup"}

INSPECTING = json.dumps(allowing({"host": ALLOWED.name, "paths": ["/"]}))


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def dist():
    if not os.environ.get("FWCTL_DIST"):
        pytest.skip("FWCTL_DIST is not set; scripts/test --all sets it for the plain build")
    return pathlib.Path(os.environ["FWCTL_DIST"]).resolve()


@pytest.fixture
def static(dist):
    return dist / f"fwctl-linux-{ARCH}"


@pytest.fixture
def deb(dist):
    [deb] = dist.glob(f"*_{ARCH}.deb")
    return deb


@pytest.fixture
def deb_program(deb, tmp_path):
    output("dpkg-deb", "--extract", deb, tmp_path)
    return tmp_path / "usr/bin/fwctl"


def assert_linked_hard(binary):
    headers = output("readelf", "--wide", "--program-headers", "--dynamic", binary)
    assert re.search(r"FLAGS_1.* NOW .*PIE", headers)
    assert "GNU_RELRO" in headers and re.search(r"GNU_STACK.* RW ", headers)
    assert not re.search(r"RWE|TEXTREL|RPATH|RUNPATH", headers)


def assert_does_its_job(run, host, internet):
    """`run` takes the arguments of `fwctl run`."""
    curl = ["--", "curl", "-sS", f"https://{OTHER.name}/"]
    host.packets.clear()
    denied = run(*allow(ALLOWED.name), *curl)
    assert denied.status == 6 and f"denied {OTHER.name}" in denied.stderr, denied
    assert host.packets.all() == []
    assert run(*allow(OTHER.name), *curl).check().stdout == page(OTHER.name)
    internet.web.wait_for(host=OTHER.name)


def test_the_build_is_hardened(program):
    assert_linked_hard(program)
    main = output("objdump", "--disassemble=main", program)
    assert re.search(LANDING_PADS[ARCH], main)

    # Each unit records the compiler's flags.
    units = output("readelf", "--debug-dump=info", "--dwarf-depth=1", program)
    ours = re.findall(r"DW_AT_producer(.*)\n.*\n.*DW_AT_name.*/(?:proxy|dns|gate)/\w+\.c\n", units)
    assert ours
    for flags in ours:
        assert {"-fstack-clash-protection", "-fstack-protector-strong",
                "-fno-delete-null-pointer-checks"} <= set(flags.split())


def test_the_release_is_hardened_and_names_no_folder_of_ours(dist, deb_program):
    for binary in (deb_program, *dist.glob("fwctl-linux-*")):
        assert_linked_hard(binary)
        assert f"{REPOSITORY}/".encode() not in binary.read_bytes(), binary
    # With shared libraries, what it imports is what our own code calls.
    imports = output("nm", "--dynamic", "--undefined-only", deb_program)
    for name in ("__stack_chk_fail", "__snprintf_chk", "__memcpy_chk"):
        assert name in imports


def test_every_file_has_its_checksum(dist):
    checked = output("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=dist)
    assert set(re.findall(r"(.*): OK", checked)) == files(dist) - {"SHA256SUMS"}


@pytest.mark.parametrize("arch", {ARCH: None, "arm64": None})
def test_the_archive_has_the_licence_of_all_that_is_linked(dist, deb_program, tmp_path, arch):
    [archive] = dist.glob(f"*-{arch}.tar.gz")
    root = tmp_path / "archive"
    root.mkdir()
    output("tar", "-xf", archive, "--strip-components=1", "-C", root)
    assert FILES <= files(root)
    assert (root / "bin/fwctl").read_bytes() == (dist / f"fwctl-linux-{arch}").read_bytes()

    notices = root / "share/doc/fwctl/libraries"
    versions = dict(line.split() for line in (notices / "VERSIONS").read_text().splitlines())
    needed = re.findall(r"NEEDED.*\[(lib.*?\.so)", output("readelf", "--dynamic", deb_program))
    assert len(needed) > 5
    for library in needed:
        link = re.sub(r"-[0-9.]+so$", ".so", library)
        package = output("dpkg-query", "--search", f"/usr/lib/*-linux-gnu/{link}").split(":")[0]
        assert versions[package]
        assert "opyright" in (notices / f"{package.removesuffix('-dev')}.copyright").read_text()
    assert {"Apache-2.0", "GPL-2", "LGPL-2.1"} <= files(notices)


def test_the_arm64_program_runs(dist, program, tmp_path):
    arm = ["qemu-aarch64", dist / "fwctl-linux-arm64"]
    assert output(*arm, "--version") == output(program, "--version")
    (tmp_path / "policy.yaml").write_text(INSPECTING)
    check = ["check", "--effective", tmp_path / "policy.yaml"]
    assert ALLOWED.name in output(*arm, *check) == output(program, *check)


@pytest.mark.parametrize("script, action, call", [
    ("postinst", "configure", "setup\n"), ("prerm", "remove", "setup --remove\n"),
    ("prerm", "upgrade", "")])
def test_the_deb_sets_up_its_profile_and_survives_a_failure(deb, script, action, call):
    text = output("dpkg-deb", "--info", deb, script)
    text = text.replace("/usr/share/fwctl/apparmor/setup", "failing setup")
    assert output("sh", "-ec", 'failing() { echo "$*"; false; }\n' + text, script, action) == call


def test_the_deb_works_in_a_fresh_debian(deb, host, internet):
    """Only apt gives it its libraries, so this also tries Depends."""
    root = host.scratch / "debian"
    sources = "".join(
        f"deb {line}\n" for line in dict.fromkeys(output(
            "apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)",
            "Created-By: Packages", "Origin: Debian").splitlines()))
    assert sources, "apt knows no Debian archive; run apt-get update"
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    output("unshare", "--mount", "mmdebstrap", "--quiet", "--variant=essential", "--mode=root",
           "--setup-hook=cp -r /etc/apt/apt.conf.d \"$1/etc/apt\"",
           f"--include={shutil.copy(deb, host.scratch)}", "--hook-dir",
           "/usr/share/mmdebstrap/hooks/file-mirror-automount",
           release, root, "-", input=sources, timeout=600)
    assert "GPL-3" in (root / "usr/share/doc/fwctl/copyright").read_text()
    assert output("chroot", root, "dpkg", "--verify", "fwctl") == ""
    add_curl(root)
    shutil.copy(shutil.which("busybox"), root / "bin")

    # A chroot may make no user namespace.
    enter = f"""
        mount --bind "$0" "$0"; cd "$0"; mkdir -p old work etc/ssl/certs; chown {TESTER.uid} work
        cp /etc/resolv.conf /etc/passwd etc; cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs
        for part in dev proc sys; do mount --rbind /$part $part; done
        pivot_root . old; busybox umount -l /old; cd /work
        exec setpriv --reuid={TESTER.uid} --regid={TESTER.uid} --clear-groups \\
            env HOME=/tmp fwctl run "$@"
    """
    assert_does_its_job(lambda *words: host.run("unshare", "--mount", "sh", "-ec", enter, root,
                                                *words), host, internet)


@pytest.mark.usefixtures("dist")
def test_a_clone_builds_installs_and_works(host, internet, tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this source tree is not a git repository")
    clone, prefix = tmp_path / "clone", host.scratch / "prefix"
    (tmp_path / "config").write_text("[safe]\ndirectory = *\n")
    output("git", "clone", f"file://{REPOSITORY}", clone,
           env=os.environ | {"GIT_CONFIG_GLOBAL": str(tmp_path / "config")})
    output("cmake", "-S", clone, "-B", clone / "build")
    output("cmake", "--build", clone / "build", "--parallel", str(os.cpu_count()))
    output("cmake", "--install", clone / "build", "--prefix", prefix)
    shutil.rmtree(clone)
    assert files(prefix) == FILES
    assert_does_its_job(Fwctl(prefix / "bin/fwctl", host).run, host, internet)


def test_the_static_program_loads_nothing(static, host, internet):
    """Not even when OpenSSL's configuration names a module."""
    headers = output("readelf", "--program-headers", "--dynamic", static)
    assert "INTERP" not in headers and "NEEDED" not in headers
    program, trace = shutil.copy(static, host.scratch / "fwctl"), host.scratch / "trace"
    host.write("/etc/ssl/openssl.cnf", "openssl_conf = init\n[init]\nproviders = list\n"
               "[list]\ndefault = on\nlegacy = on\n[on]\nactivate = 1\n")
    host.put("policy.yaml", INSPECTING)
    host.shell("""
        openssl genpkey -algorithm ed25519 -out key.pem; openssl pkey -in key.pem -pubout >pub.pem
        strace -fY -o "$2" -e trace=open,openat busybox sh -ec '
            $0 run --policy policy.yaml -- curl -sS https://$1/ >page
            $0 verify; $0 report; $0 learn; $0 token --key key.pem --name ci
            $0 init --devcontainer; $0 trust --yes; $0 check; $0 status --all' "$1" "$3"
        """, program, trace, ALLOWED.name, user=TESTER, cwd=host.workspace,
               env={"HOME": host.home, "PATH": "/usr/bin:/bin"})
    assert (host.workspace / "page").read_text() == page(ALLOWED.name)
    opened = "\n".join(re.findall(r"^\d+<fwctl.*", trace.read_text(), re.MULTILINE))
    assert "policy.yaml" in opened
    assert not re.findall(r'.*(?:\.so[."]|gconv|openssl\.cnf).*', opened)


@pytest.fixture
def busybox(docker, host, internet):
    root = host.scratch / "busybox"
    make_busybox_root(root, internet.authority.certificate)
    add_curl(root)
    host.shell('tar -cf "$1.tar" -C "$1" .', root)
    docker.output("import", f"--change=ENV PATH={PATH}", f"{root}.tar", "busybox")
    return "busybox"


@pytest.fixture
def static_image(docker, busybox, static, host):
    context = host.scratch / "static-context"
    (context / "build/dist").mkdir(parents=True)
    shutil.copy(static, context / "build/dist")
    shutil.copy(REPOSITORY / ".dockerignore", context)
    shutil.copy(DEPLOY / "docker/Dockerfile", context)
    docker.output("build", "-t", "static", f"--build-arg=BASE={busybox}",
                  f"--build-arg=BINARY=build/dist/{static.name}", context)
    return "static"


def assert_inspects(run, host, internet, *options):
    """`run` runs a command under the policy INSPECTING. `options` are curl's."""
    def curl(url):
        return run("curl", "-fsS", *options, url)

    host.packets.clear()
    assert curl(f"https://{OTHER.name}/").status == 6
    assert host.packets.all() == []
    assert "403" in curl(f"https://{ALLOWED.name}/private").stderr
    assert curl(f"https://{ALLOWED.name}/").check().stdout == page(ALLOWED.name)
    internet.web.wait_for(host=ALLOWED.name)
    assert len(internet.web.requests()) == 1


def test_up_works_in_busybox(docker, static_image, network, host, internet):
    _, volume = policy_folder(host, INSPECTING)
    container = docker.container(network, "--cap-add=NET_ADMIN", volume, image=static_image,
                                 command=[])
    container.wait_until_fenced()
    assert container.root("ls", "/lib", "/lib64", "/usr/lib").stdout == ""
    assert_inspects(container.run, host, internet, "--insecure")


def test_run_works_in_busybox(docker, static_image, host, internet):
    _, volume = policy_folder(host, INSPECTING)
    container = docker.container("--security-opt=seccomp=unconfined", "--workdir=/work",
                                 "--security-opt=systempaths=unconfined", volume,
                                 "--security-opt=apparmor=unconfined", image=static_image)
    assert_inspects(lambda *command: container.run("fwctl", "run", *command), host, internet)


def test_the_feature_works_in_busybox(docker, busybox, static, host, internet):
    project = Project(docker, INSPECTING, image=busybox)
    shutil.copy(static, project.folder / "fwctl/fwctl")
    started = project.up()
    assert started.status == 0, started.stderr
    assert_inspects(project.container.run, host, internet, "--insecure")


@pytest.mark.parametrize("arguments, words", [
    (["--arch"], "needs a value"),
    (["--arch", "vax"], "cannot build for vax"),
    (["rpm"], "unknown argument rpm"),
    (["--arch", "amd64" if ARCH == "arm64" else "arm64", "deb"], "ask for static"),
])
def test_the_script_explains_bad_usage(arguments, words):
    result = subprocess.run([REPOSITORY / "scripts/package", *arguments], capture_output=True,
                            text=True)
    assert result.returncode == 2 and words in result.stderr
