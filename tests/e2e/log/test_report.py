"""`fwctl report` gives a run's record as a page, in which text from the log stays text."""

import base64
import hashlib
import html.parser
import json
import re

import pytest

from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, OTHER

HOSTILE = "</title><script>x</script><img src=//x.example>`|[a](//x.example)\n# b\x1b\u202e\"'"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.rows, self._in_cell = set(), set(), [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self._in_cell:
            self.rows[-1][-1] += data

    def row(self, first):
        return next(row[1:] for row in self.rows if row[0] == first)


@pytest.fixture
def report(fwctl, host):
    """Reports on a log that has this text, or these records."""
    def make(log, *flags):
        text = log if isinstance(log, str) else "".join(json.dumps(r) + "\n" for r in log)
        return fwctl("report", *flags, host.put(host.scratch / "copy.jsonl", text)).check().stdout
    return make


def denied(host, reason="not-allowed", **fields):
    return {"event": "connect", "host": host, "verdict": "deny", "reason": reason, **fields}


def test_a_run_is_summed_up(fwctl, report):
    urls = [f"http://{name}/" for name in (OTHER.name, ALLOWED.name, ALLOWED.name)]
    run = fwctl.run(*allow(ALLOWED.name, OTHER.name), "--", "curl", "-s", *urls,
                    f"http://{DENIED.ipv4}/")
    log = run.log.path.read_text()
    close, = run.log.records(event="close",
                             conn=run.log.records(event="connect", host=ALLOWED.name)[0]["conn"])
    page = Page(report(log))

    assert page.row(ALLOWED.name)[1:] == ["1", "2", f"{close['bytes_out']} B",
                                          f"{close['bytes_in']} B"]
    assert [row[0] for row in page.rows[1:3]] == [ALLOWED.name, OTHER.name]
    assert page.row(f"{DENIED.ipv4}:80") == ["denied", "1", "not-allowed",
                                             f"fwctl allow {DENIED.ipv4}:80"]
    assert "unchanged" in page.row("network")[1]
    assert "rect" in page.tags
    assert f"| `fwctl allow {DENIED.ipv4}:80` |" in report(log, "--markdown")


@pytest.mark.parametrize("flags", [[], ["--markdown"]])
def test_only_a_whole_log_is_called_verified(fwctl, report, flags):
    log = fwctl.run("--", "curl", f"https://{DENIED.name}/").log.path.read_text()
    assert "Verified" in report(log, *flags)
    for changed, word in [(log.replace('"deny"', '"allow"', 1), "broken"),
                          ("".join(log.splitlines(True)[:-2]), "Not verified")]:
        text = report(changed, *flags)
        assert word in text and "Verified" not in text


@pytest.fixture
def hostile_log(fwctl):
    run = fwctl.run("--", "true", HOSTILE)
    start = run.log.records()[0] | {"name": HOSTILE}
    rest = [denied(HOSTILE, HOSTILE, detail=HOSTILE, address=HOSTILE), denied(HOSTILE),
            {"event": "dns", "host": HOSTILE, "verdict": "allow", "time": HOSTILE},
            {"event": "policy", "error": HOSTILE}]
    return [json.dumps(start, separators=",:")] + [json.dumps(record) for record in rest] + [""]


def test_the_page_runs_and_fetches_nothing(report, hostile_log):
    text = report("\n".join(hostile_log))
    page = Page(text)
    assert not page.tags & {"script", "img", "a", "link"}
    assert not page.attributes & {"src", "href", "style"}
    assert "&lt;script&gt;" in text and not set(text) & {"\x1b", "\u202e"}
    assert "fwctl allow" not in text

    style = re.search("<style>(.*)</style>", text)[1]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}'" in text


def test_markdown_has_text_from_the_log_in_code_spans_alone(report, hostile_log):
    text = report("\n".join(hostile_log), "--markdown")
    assert "x.example" in text and not set(text) & {"<", "\x1b", "\u202e"}
    for line in text.splitlines():
        span = "`[^`|]+`" if line.startswith("|") else "`[^`]+`"
        assert "x.example" not in re.sub(span, "", line)


def test_a_remedy_is_one_rule_and_never_an_option(report):
    page = Page(report([denied("--force"), denied("2001:db8::1", port=22)]))
    assert page.row("--force")[-1] == ""
    assert page.row("[2001:db8::1]:22")[-1] == "fwctl allow '[2001:db8::1]:22'"


def test_folded_and_observed_denials_are_counted(report):
    page = Page(report([denied("a.example", count=1500), denied("a.example"),
                        denied("b.example", port=443, verdict="observe")]))
    assert page.row("a.example")[:2] == ["denied", "1,501"]
    assert page.row("b.example:443")[:2] == ["observed", "1"]
    assert page.row("b.example")[1] == "1"


def test_the_timeline_puts_each_verdict_in_its_period(report):
    log = [denied("a.example", time=f"2026-01-01T00:00:{second}Z")
           for second in ("00.000000", "00.001000", "04.096000")]
    assert "\ndenied   █" + "·" * 31 + "▄\n" in report(log, "--markdown")
