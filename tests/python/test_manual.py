"""The manual names every flag, option and public name, and its links resolve."""

import re

import pytest
from helpers import BUILD, ROOT, run_checked

import tflare

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_undocumented(names, page):
    assert names
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def test_each_command_and_flag():
    commands = re.findall(r"^  (\w+)  ", run_checked(BUILD / "tflare", "--help").stdout, re.M)
    help_text = "".join(run_checked(BUILD / "tflare", command, "--help").stdout for command in commands)
    assert len(commands) > 5 and not find_undocumented([*commands, *re.findall(r"--[\w-]+", help_text)], "command.md")


def test_each_python_name():
    classes = tflare.Function, tflare.Generator, tflare.Interpreter, tflare.SignatureRunner
    members = [name for each in classes for name in vars(each) if not name.startswith("_")]
    assert not find_undocumented([*tflare.__all__, *members, *tflare.Device._fields], "python.md")


def test_each_option():
    fields = re.findall(r"^  [^/].* (\w+) = .*;", (ROOT / "include/tflare/options.h").read_text(), re.M)
    keys = re.findall(r'key == "(\w+)"', (ROOT / "src/session/settings.cc").read_text())
    assert not find_undocumented(fields, "cpp.md") + find_undocumented(keys, "migrating.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^\s)#]*)#?([^\s)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
