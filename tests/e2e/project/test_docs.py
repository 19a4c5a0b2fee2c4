"""Every policy in the README and the manual loads."""

import pathlib
import re
import textwrap

import pytest

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
BLOCK = re.compile(r"^ *```ya?ml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

# Compose files, Kubernetes objects and CI workflows are YAML too.
FOREIGN = re.compile(r"^(services|apiVersion|jobs|steps|- (run|uses|name)):", re.MULTILINE)


def examples():
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]:
        for number, block in enumerate(BLOCK.findall(page.read_text()), 1):
            block = textwrap.dedent(block)
            if not FOREIGN.search(block):
                yield pytest.param(block, id=f"{page.name}-{number}")


def test_examples_are_found():
    assert len(list(examples())) >= 5


@pytest.mark.parametrize("example", examples())
def test_an_example_loads(fwctl, host, example):
    for included in re.findall(r"(?<![\w/.~-])(?:\./)?([\w-]+\.(?:yaml|txt))", example):
        host.put(host.scratch / included, "")
    fwctl("check", host.put(host.scratch / "example.yaml", example)).check()
