"""Drops and resets on the internet's side of a host's link."""

import contextlib


@contextlib.contextmanager
def harming(internet, hook, match, verdict="drop"):
    """An nftables rule on "input" or "output", for the length of a `with`. It must be hit."""
    link = "iifname" if hook == "input" else "oifname"
    internet.shell("nft -f -", input=f"""table inet {hook}_harm {{ chain harm {{
        type filter hook {hook} priority 0; {link} != lo {match} counter {verdict}; }}; }}""")
    try:
        yield
        assert "counter packets 0 " not in internet.shell(f"nft list table inet {hook}_harm")
    finally:
        internet.shell(f"nft delete table inet {hook}_harm")
