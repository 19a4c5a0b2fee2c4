"""Prints a measure's result, which is also what --json writes."""

import statistics
import textwrap

from .targets import divide, series

NOISY_PERCENT = 15


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cell(values):
    """The median, and half the range as a share of it."""
    if not values:
        return "-"
    median = statistics.median(values)
    spread = divide(max(values) - min(values), 2 * abs(median))
    return number(median) + (f" ±{spread:.0%}" if 0.005 <= spread < 10 else "")


def paragraph(text, indent="  "):
    print(textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent,
                        break_on_hyphens=False), flush=True)


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows)]
    for first, *rest in rows:
        print(" ", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="   ")


def verdict_line(verdict):
    line = f"{verdict['verdict']:<7} {verdict['program']}: {verdict['target']}"
    if "value" not in verdict:
        return line
    beside = f", beside {verdict['peer']}" if "peer" in verdict else ""
    return (f"{line}{beside}: {number(verdict['value'])} (target {verdict['bound']}; rounds "
            f"{number(verdict['least'])} to {number(verdict['most'])}, "
            f"{verdict['rounds_met']} of {verdict['rounds']} met)")


def print_result(result):
    samples, columns = result["samples"], result["columns"]
    print(f"\n== {result['name']}: {result['title']}")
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
        print(" ", verdict_line(verdict), flush=True)


def print_summary(results):
    print("\n== summary")
    for result in results:
        for verdict in result["verdicts"]:
            print(f"  {result['name']:<17}", verdict_line(verdict))
        for name in result["failures"]:
            print(f"  {result['name']:<17} FAILED  {name}")
