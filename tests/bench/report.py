"""Prints a measure's result, which is also what --json writes."""

import statistics
import textwrap

from .targets import divide, interval, series

NOISY_PERCENT = 15
HEADINGS = ["Measure", "fwctl", "Beside", "Ratio", "Target", "Rounds met", "Verdict"]


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cell(values):
    """The median, and half its confidence interval as a share of it."""
    if not values:
        return "-"
    median, (low, high) = statistics.median(values), interval(values)
    spread = divide(high - low, 2 * abs(median))
    return number(median) + (f" ±{spread:.0%}" if 0.005 <= spread < 10 else "")


def paragraph(text, indent="  "):
    print(textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent,
                        break_on_hyphens=False), flush=True)


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows)]
    for first, *rest in rows:
        print(" ", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="   ")


def verdict_line(verdict):
    line = f"{verdict['verdict']}: {verdict['program']}: {verdict['target']}"
    if "value" not in verdict:
        return line
    show = {key: number(verdict[key]) for key in ("value", "low", "high", "least", "most", "bound")}
    return (f"{line}: {show['value']}"
            + (f"× {verdict['peer']}" if "peer" in verdict else f" {verdict['unit']}".rstrip())
            + " ({low} to {high}); target ≤{bound}; rounds {least} to {most}, ".format(**show)
            + f"{verdict['rounds_met']} of {verdict['rounds']} met")


def print_result(result):
    samples, columns = result["samples"], result["columns"]
    print(f"\n== {result['name']}: {result['title']} ({result['seconds']:.0f} s)")
    for note in result["notes"]:
        paragraph(note)
    table([["", *columns.values()], *(
        [name, *(cell(series(samples, name, figure)) for figure in columns)] for name in samples)])
    for name, failure in result["failures"].items():
        print(f"  FAILED  {name}: {failure}")
    others = [value for name in samples for value in series(samples, name, "other")]
    if others and statistics.median(others) > NOISY_PERCENT:
        paragraph("noisy   other work kept the measured core busy; run this on a quiet machine")
    for verdict in result["verdicts"]:
        paragraph(verdict_line(verdict))


def print_instructions(counts, subjects):
    """Each ratio is to a peer."""
    print("\n  instructions an operation:")
    for name, count in counts.items():
        ratios = (f"; {number(divide(count, theirs))}× {peer}" for peer, theirs in counts.items()
                  if name in subjects and peer not in subjects)
        print(f"    {name}: {number(count)}", *ratios, sep="")


def manual_row(verdict):
    def amount(key):
        return f"{number(verdict[key])} {verdict['unit']}".rstrip()

    # "fwctl, inspected" becomes "`git clone`, inspected".
    program = verdict["program"]
    label = verdict["target"] + (program.removeprefix("fwctl") if "fwctl" in program else "")
    if "value" not in verdict:
        return [label, "", "", "", "", "", verdict["verdict"]]
    low, high = number(verdict["low"]), number(verdict["high"])
    spread = f" ({low}–{high})" if low != high else ""
    if "peer" in verdict:
        figures = [amount("ours"), f"{verdict['peer']}: {amount('theirs')}",
                   number(verdict["value"]) + spread, f"≤{number(verdict['bound'])}"]
    else:
        figures = [amount("ours") + spread, "", "", f"≤{amount('bound')}"]
    return [label, *figures, f"{verdict['rounds_met']} of {verdict['rounds']}",
            "**missed**" if verdict["verdict"] == "missed" else verdict["verdict"]]


def manual_table(results):
    """The table of docs/performance.md."""
    rows = [HEADINGS, *(manual_row(verdict) for result in results
                        for verdict in result["verdicts"])]
    heading, *lines = (f"| {' | '.join(row)} |".replace("  ", " ") for row in rows)
    return "\n".join([heading, "|---" * len(HEADINGS) + "|", *lines])


def print_summary(results):
    print(f"\n== summary\n\n{manual_table(results)}\n")
    for result in results:
        for name in result["failures"]:
            print(f"FAILED  {result['name']}: {name}")
