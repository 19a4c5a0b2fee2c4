"""Each folder is a library that lists its sources, and uses only the folders below it."""

import graphlib
import pathlib
import re

import pytest

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]

# What a folder and its subfolders may link, besides base and, unless they have a row, each other.
# "proxy/*" is proxy with its subfolders, and "policies" is that folder alone. So neither the YAML
# loader, the policy tools, the log reader nor the commands can reach the gate.
ENFORCE = ["policies", "policies/presets", "audit", "dns"]
MAY_USE = {
    "base": [],
    "policies": [],
    "policies/load": ["policies", "policies/presets"],
    "policies/presets": ["policies"],
    "policies/tools": ["policies/*"],
    "audit": [],
    "audit/read": ["audit"],
    "dns": [],
    "dns/server": [*ENFORCE, "enforce"],
    "enforce": ENFORCE,
    "proxy": [*ENFORCE, "enforce"],
    "gate": [*ENFORCE, "enforce", "dns/*", "proxy/*"],
    "launcher": ["policies"],
    "fwctl": ["policies/*", "audit/*", "dns/*", "enforce", "proxy/*", "gate/*", "launcher/*",
              "fwctl/*"],
    "fwctl/firewall": ["policies", "dns"],
    "fwctl/vault": ["policies", "audit", "proxy/*", "launcher/*", "fwctl"],
    "fwctl/supervisor": [*ENFORCE, "policies/load", "enforce", "gate/*", "launcher/*", "fwctl",
                         "fwctl/firewall", "fwctl/hazards", "fwctl/logs", "fwctl/vault"],
}

SOURCES = sorted(path.relative_to(REPOSITORY) for top in MAY_USE if "/" not in top
                 for path in (REPOSITORY / top).rglob("*.[ch]"))
FOLDERS = sorted({str(path.parent) for path in SOURCES})

each_folder = pytest.mark.parametrize("folder", FOLDERS)


def calls(folder, command):
    """The arguments of each call of a command in a folder's CMakeLists.txt."""
    text = re.sub("#.*", "", (REPOSITORY / folder / "CMakeLists.txt").read_text())
    return [arguments.split() for arguments in re.findall(rf"\b{command}\(([^)]*)\)", text)]


def library(folder):
    [(_, *words)] = calls(folder, "folder_library")
    return words


def links(folder):
    return {used for used in FOLDERS if used.replace("/", "_") in library(folder)}


def may_include(source, header):
    """A file that only a program is built from, such as main.c, has that program's links. A header
    may have a library of its own, as gate/protocol.h has gate_protocol."""
    linked = library(source.parent)
    for program, *names in calls(source.parent, "add_executable"):
        if source.name in names and source.name not in linked:
            linked = [word for target, *words in calls(source.parent, "target_link_libraries")
                      if target == program for word in words]
    return header.parent == source.parent or any(
        "_".join(path.parts) in linked for path in (header.parent, header.with_suffix("")))


def row_of(folder):
    return folder if folder in MAY_USE else row_of(folder.rpartition("/")[0])


def test_the_table_has_every_top_folder():
    built = {path.parent.name for path in REPOSITORY.glob("*/CMakeLists.txt")}
    assert built == {folder.split("/")[0] for folder in MAY_USE}


@each_folder
def test_every_source_is_listed(folder):
    listed = sum(calls(folder, "add_executable"), library(folder))
    assert {path.name for path in (REPOSITORY / folder).glob("*.c")} - set(listed) == set()


@each_folder
def test_a_folder_includes_only_what_it_links(folder):
    unlinked = [f"{source} includes {header}" for source in SOURCES if str(source.parent) == folder
                for header in re.findall(r'#include "(.*/.*)"', (REPOSITORY / source).read_text())
                if not may_include(source, pathlib.Path(header))]
    assert not unlinked, "\n".join(unlinked)


@each_folder
def test_a_folder_links_only_what_its_row_allows(folder):
    allowed = {"base", *MAY_USE[row_of(folder)]}
    assert [used for used in sorted(links(folder)) if row_of(used) != row_of(folder)
            and allowed.isdisjoint({used, used.split("/")[0] + "/*"})] == []


def test_the_links_have_no_cycle():
    """A CycleError names the folders of one."""
    order = graphlib.TopologicalSorter({folder: links(folder) for folder in FOLDERS})
    assert sorted(order.static_order()) == FOLDERS
