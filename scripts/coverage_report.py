"""Reads `llvm-cov export`; prints coverage by folder, and the denials that never ran."""

import bisect
import json
import pathlib
import re
import sys
from collections.abc import Iterator
from typing import Any

File = dict[str, Any]

DECIDING_FOLDERS = {"policies", "dns", "enforce", "proxy", "gate"}

# A reason that is given, rather than compared or used as a label; or a call that denies.
DENIAL = re.compile(r"(?<![=!]= )(?<!case )(?<!\[)\bREASON_(?!NONE|COUNT|MAX)\w+"
                    r"|\b((session_)?deny\w*|dismiss|\w*record_denial)\(")


def path_of(file: File) -> pathlib.Path:
    return pathlib.Path(file["filename"]).resolve().relative_to(pathlib.Path.cwd())


def share(files: list[File], kind: str) -> str:
    covered, count = (sum(file["summary"][kind][key] for file in files)
                      for key in ("covered", "count"))
    return f"{covered:>6}/{count:<6}{covered / max(count, 1):6.1%}"


def denials(file: File) -> Iterator[tuple[str, bool]]:
    """Each line that denies, and whether all of its denials ran: it may choose between two."""
    segments = file["segments"]
    starts = [(line, column) for line, column, *_ in segments]
    for number, text in enumerate(path_of(file).read_text().splitlines(), 1):
        around = [segments[bisect.bisect(starts, (number, match.start() + 1)) - 1]
                  for match in DENIAL.finditer(text)]
        counts = [count for _, _, count, is_code, *_ in around if is_code]
        if counts:
            yield f"{path_of(file)}:{number}: {text.strip()}", all(counts)


def main() -> None:
    everything: list[File] = json.load(sys.stdin)["data"][0]["files"]
    folders: dict[str, list[File]] = {}
    for file in everything:
        folders.setdefault(path_of(file).parts[0], []).append(file)

    print(f"\n{'':10}{'lines':>19}  {'branches':>19}")
    for name, files in [*sorted(folders.items()), ("all", everything)]:
        print(f"{name:10}{share(files, 'lines')}  {share(files, 'branches')}")

    lines = [line for name in sorted(DECIDING_FOLDERS) for file in folders[name]
             for line in denials(file)]
    unreached = [place for place, ran in lines if not ran]
    print(f"\nOf {len(lines)} lines that deny, no test reaches {len(unreached)}", *unreached,
          sep="\n")


if __name__ == "__main__":
    main()
