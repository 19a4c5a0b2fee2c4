"""A real kernel that lacks Landlock, IPv6 or a part of nftables."""

from lab.audit import AuditLog
from lab.fwctl import ALARMS, allow
from lab.guest import NFTABLES_MODULES, PLUG_IN
from lab.plan import ALLOWED, DENIED, TESTER
from lab.prober import NOTHING
from lab.web import page

LOG = "/tmp/audit.jsonl"

TRAFFIC = f"""
try() {{ timeout 2 "$@" >/dev/null 2>&1 & }}
try nslookup {DENIED.name}
try wget -O- http://{DENIED.ipv4}/
try tftp -g -r probe -l /dev/null {DENIED.ipv4}
wget -qO- http://{ALLOWED.name}/
wait
"""


def test_a_kernel_with_less(boot, image, program, fences, host, internet, witness, monkeypatch):
    def fwctl(*arguments, **options):
        result = guest.run("fwctl", *arguments, **options)
        assert not any(alarm in result.stderr for alarm in ALARMS), result
        return result

    def run():
        return fwctl("run", "--log", LOG, *allow(ALLOWED.name), "sh", "-c", TRAFFIC, user=TESTER)

    def check_log(**options):
        fwctl("verify", LOG, **options).check()
        log = AuditLog(host.put("copy.jsonl", guest.shell(f"cat {LOG}; rm {LOG}")))
        assert log.records(event="start")[0]["gate"]["landlock_abi"] == 0
        assert len(log.records(event="request", verdict="allow")) == len(internet.web.requests())
        assert log.records(verdict="deny")
        assert witness.arrived() == NOTHING
        internet.web.reset()

    image.add_program(program)
    image.add_modules(*NFTABLES_MODULES)
    monkeypatch.setattr("lab.guest.PLUG_IN", "\n".join(
        line for line in PLUG_IN.splitlines() if "ipv6" not in line))
    guest = boot(image, fences.lan("tap"), arguments="ipv6.disable=1 lsm=capability")
    guest.shell("test ! -e /proc/net/if_inet6")

    result = run().check()
    assert result.stdout == page(ALLOWED.name)
    assert "no Landlock" in result.stderr
    check_log(user=TESTER)

    fwctl("up", "--log", LOG, *allow(ALLOWED.name)).check()
    assert guest.shell(TRAFFIC) == page(ALLOWED.name)
    fwctl("down").check()
    check_log()

    guest.shell("rm /lib/modules/*/nft_redir.ko; rmmod nft_redir")
    refused = run()
    assert (refused.status, refused.stdout) == (125, "")
    assert "nft_redir" in refused.stderr
    assert (witness.arrived(), internet.web.requests()) == (NOTHING, [])
