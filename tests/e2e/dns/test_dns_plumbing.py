"""The gate follows the host's name service, however that is set up."""

import functools
import itertools
import pathlib
import socket
import subprocess

import pytest

from lab import entrances, servers, wire
from lab.fwctl import allow
from lab.host import HOSTS
from lab.plan import (ALLOWED, DENIED, INTRANET, IPV6_RESOLVER, OTHER, RESOLVER, SECOND_RESOLVER,
                      TESTER)
from lab.waiting import wait_until

KUBERNETES = f"nameserver {RESOLVER}\nsearch svc.cluster.example cluster.example\noptions ndots:5\n"

LAYOUTS = {
    "file": "",
    "chain-of-links": """
        mkdir /run/network /etc/lab
        mv /etc/resolv.conf /run/network/resolv.conf
        ln -s /run/network /etc/lab/run
        ln -s lab/run/resolv.conf /etc/resolv.link
        ln -s /etc/resolv.link /etc/resolv.conf""",
    "systemd-resolved": """
        mkdir -p /run/systemd/resolve
        mv /etc/resolv.conf /run/systemd/resolve/stub-resolv.conf
        ln -s ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf""",
}

REWRITES = {
    "in-place": 'echo "nameserver $1" >/etc/resolv.conf',
    "renamed-over": 'file=$(realpath /etc/resolv.conf); echo "nameserver $1" >"$file.new";'
                    'mv "$file.new" "$file"',
}


@pytest.fixture(scope="module", params=[["cc"], ["musl-gcc", "-static"]], ids=["glibc", "musl"])
def lookup_program(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("lookup") / "lookup"
    source = pathlib.Path(__file__).parents[2] / "lab/clients/lookup.c"
    subprocess.run([*request.param, "-o", program, source], check=True)
    return program.read_bytes()


@pytest.fixture
def lookup(lookup_program, host):
    """The path of a program that prints a name's addresses."""
    return host.put("lookup", lookup_program, mode=0o755)


def resolvers_asked(host):
    return {packet.address for packet in host.packets.all() if packet.port == 53}


def test_search_domains_do_not_stand_in_the_way(fwctl, host, internet, lookup):
    host.write("/etc/resolv.conf", KUBERNETES)
    result = fwctl.run(*allow(ALLOWED.name), "--", lookup, ALLOWED.name).check()
    assert set(result.stdout.split()) == set(ALLOWED.addresses)

    denials = result.log.records(verdict="deny")
    assert {(record["host"], record["reason"]) for record in denials} == {
        ("allowed.example.svc.cluster.example", "search-suffix"),
        ("allowed.example.cluster.example", "search-suffix")}
    assert "denied" not in result.stderr
    assert internet.dns.names() == {ALLOWED.name}


def test_a_denied_name_is_reported_without_its_expansions(fwctl, host, lookup):
    host.write("/etc/resolv.conf", KUBERNETES)
    result = fwctl.run("--", lookup, DENIED.name)
    assert result.status == 1
    assert f"denied {DENIED.name}" in result.stderr and "cluster.example" not in result.stderr
    assert host.packets.all() == []


def test_a_short_name_reaches_its_allowed_expansion(fwctl, host, internet, lookup):
    host.write("/etc/resolv.conf", KUBERNETES)
    internet.dns.set("db.cluster.example", OTHER.ipv4)
    result = fwctl.run(*allow("db.cluster.example"), "--", lookup, "db").check()
    assert result.stdout.split() == [OTHER.ipv4]


def test_a_name_that_does_not_exist_is_not_searched_for_upstream(fwctl, host, internet):
    host.write("/etc/resolv.conf", KUBERNETES)
    assert wire.resolve(fwctl.sandbox(*allow("gone.example")), "gone.example") == []
    assert internet.dns.names() == {"gone.example"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_sandbox_gets_its_own_resolv_conf(fwctl, host, layout):
    host.write("/etc/resolv.conf", KUBERNETES)
    host.shell(LAYOUTS[layout])
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    lines = sandbox.run("grep", "-v", "^#", "/etc/resolv.conf").check().stdout.splitlines()
    assert set(lines) == set(KUBERNETES.replace(RESOLVER, "127.0.0.1").splitlines())
    sandbox.run("curl", "-fsS", "https://allowed.example/").check()


def test_a_stub_resolver_on_the_hosts_loopback_is_used(fwctl, host):
    host.shell(LAYOUTS["systemd-resolved"])
    host.write("/etc/resolv.conf", "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n")
    host.start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
               "--bind-interfaces", "--listen-address=127.0.0.53", f"--server={SECOND_RESOLVER}")
    wait_until(lambda: host.accepts("127.0.0.53", 53), "the stub resolver to listen")

    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert wire.resolve(sandbox, DENIED.name, server="127.0.0.53") == []
    assert host.packets.all() == []
    sandbox.run("curl", "-fsS", "https://allowed.example/").check()
    assert resolvers_asked(host) == {SECOND_RESOLVER}


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("layout", ["file", "chain-of-links"])
def test_a_change_of_the_hosts_resolver_is_followed(fwctl, host, layout, rewrite):
    host.shell(LAYOUTS[layout])
    sandbox = fwctl.sandbox(*allow("**"))
    fresh_names = (f"n{number}.wild.example" for number in itertools.count())

    def who_is_asked():
        host.packets.clear()
        assert entrances.by_dns(sandbox, next(fresh_names))
        return resolvers_asked(host)

    assert who_is_asked() == {RESOLVER}
    host.shell(REWRITES[rewrite], SECOND_RESOLVER)
    wait_until(lambda: who_is_asked() == {SECOND_RESOLVER}, "the new resolver", interval=0.1)
    sandbox.run("getent", "hosts", ALLOWED.name).check()


@pytest.mark.parametrize("flags, policy, resolver", [
    (["--resolver", SECOND_RESOLVER], None, SECOND_RESOLVER),
    (["--resolver", f"[{IPV6_RESOLVER}]:53"], None, IPV6_RESOLVER),
    ([], {"network": {"resolvers": [SECOND_RESOLVER]}}, SECOND_RESOLVER),
], ids=["flag", "ipv6", "policy"])
def test_a_chosen_resolver_replaces_the_hosts(fwctl, host, flags, policy, resolver):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), *flags, policy=policy)
    assert wire.resolve(sandbox, ALLOWED.name) == [ALLOWED.ipv4]
    assert resolvers_asked(host) == {resolver}


def test_a_dead_resolver_gives_way_to_the_next(fwctl, host):
    host.write("/etc/resolv.conf", f"nameserver {OTHER.ipv4}\nnameserver {RESOLVER}\n")
    assert wire.resolve(fwctl.sandbox(*allow(ALLOWED.name)), ALLOWED.name) == [ALLOWED.ipv4]


def test_with_no_resolver_there_is_no_public_fallback(fwctl, host):
    host.write("/etc/resolv.conf", "")
    assert wire.resolve(fwctl.sandbox(*allow(ALLOWED.name)), ALLOWED.name) == []
    assert host.packets.all() == []


@pytest.mark.parametrize("path", ["/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve",
                                  "/run/dbus/system_bus_socket"])
def test_the_hosts_resolver_sockets_are_out_of_reach(fwctl, host, path):
    host.shell(LAYOUTS["systemd-resolved"])
    probe = ["python3", "-c",
             f"from socket import *; socket(AF_UNIX, SOCK_DGRAM).connect('{path}')"]
    # On a stream socket, glibc would wait for nscd's reply to every look-up of a user.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        host.path(path).parent.mkdir(exist_ok=True)
        listener.bind(str(host.path(path)))
        host.path(path).chmod(0o666)
        host.run(*probe, user=TESTER).check()
        assert "FileNotFoundError" in fwctl.sandbox().run(*probe).stderr


def test_a_name_from_the_hosts_file_works_for_raw_tcp(fwctl, host, internet):
    server = internet.serve(servers.speak_first)
    host.write("/etc/hosts", f"{HOSTS}{INTRANET.ipv4} gateway.internal host.docker.internal\n")
    greet = ["bash", "-c", f"head -n 1 </dev/tcp/host.docker.internal/{server.port}"]

    assert fwctl.run("--", *greet).stdout == ""
    assert host.packets.all() == []

    result = fwctl.run(*allow(f"host.docker.internal:{server.port}"), "--", *greet)
    assert result.stdout == servers.GREETING.decode()
    assert result.log.records(event="connect", host="host.docker.internal", verdict="allow")
    assert internet.dns.queries() == []


def test_the_hosts_file_comes_before_dns(fwctl, host, internet):
    host.write("/etc/hosts", f"{HOSTS}{OTHER.ipv4} Allowed.Example # pinned\n")
    fwctl.run(*allow(ALLOWED.name), "--", "curl", "-fsS", "https://allowed.example/").check()
    assert internet.web.wait_for(host=ALLOWED.name)["address"] == OTHER.ipv4
    assert internet.dns.queries() == []


def test_a_change_of_the_hosts_file_is_followed(fwctl, host):
    sandbox = fwctl.sandbox(*allow("db.internal"))
    host.write("/etc/hosts", f"{HOSTS}{INTRANET.ipv4} db.internal\n")
    wait_until(lambda: wire.resolve(sandbox, "db.internal") == [INTRANET.ipv4], "the new entry",
               interval=0.1)


def test_a_failed_read_of_the_hosts_file_is_tried_again(fwctl, host):
    sandbox = fwctl.sandbox(*allow("db.internal"))
    supervisor = sandbox.process.popen.pid
    # Only its own user may set a process's limits without CAP_SYS_RESOURCE.
    limit_files = functools.partial(subprocess.run, user=TESTER.uid, group=TESTER.uid, check=True)
    limit_files(["prlimit", f"--pid={supervisor}", "--nofile=3:"])
    host.write("/etc/hosts", f"{HOSTS}{INTRANET.ipv4} db.internal\n")
    sandbox.process.wait_for_stderr("cannot read /etc/hosts: Too many open files")
    limit_files(["prlimit", f"--pid={supervisor}", "--nofile=1024:"])
    wait_until(lambda: wire.resolve(sandbox, "db.internal") == [INTRANET.ipv4], "the new entry",
               interval=0.1)


@pytest.mark.parametrize("path", ["/etc/hosts", "/etc/resolv.conf"])
def test_a_host_file_that_becomes_unreadable_is_not_taken_for_empty(fwctl, host, path):
    host.write("/etc/hosts", f"{HOSTS}{OTHER.ipv4} {ALLOWED.name}\n")
    sandbox = fwctl.sandbox(*allow(ALLOWED.name, DENIED.name))
    host.shell('chmod 600 "$1"', path)
    sandbox.process.wait_for_stderr(f"cannot read {path}: Permission denied; keeping")
    assert wire.resolve(sandbox, ALLOWED.name) == [OTHER.ipv4]
    assert wire.resolve(sandbox, DENIED.name) == [DENIED.ipv4]


def test_a_hosts_file_that_is_unreadable_from_the_start_is_named(fwctl, host):
    host.shell("chmod 600 /etc/hosts")
    assert "cannot read /etc/hosts: Permission denied" in fwctl.run("--", "true").check().stderr
    host.shell("rm /etc/hosts")
    assert fwctl.run("--", "true").check().stderr == ""
