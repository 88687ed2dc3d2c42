"""What can be checked of the manual without a model."""

import io
import json
import re
from contextlib import redirect_stdout
from functools import cache

import pytest

from server.arguments import make_parser
from server.config.load import load_config
from tests.docs.manual import PAGES, ROOT, blocks, prose, to_run

pages = pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}


@pages
def test_links_lead_somewhere(page):
    def leads(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not leads(link)] == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_a_block_that_no_test_runs_says_so():
    run = to_run("sh", "python", "yaml", "json", "text")
    others = (block for page in PAGES if page.stem != "clients" for block in blocks(page))
    assert [str(block) for block in others if block not in run and not block.is_marked] == []


@pytest.mark.parametrize("block", [*to_run("yaml"), blocks(ROOT / "docs/clients.md")[0]], ids=str)
def test_configs_load(block, tmp_path):
    for name in re.findall(r": \./([\w.-]+)", block.code):
        (tmp_path / name).touch() if "." in name else (tmp_path / name).mkdir()
    (file := tmp_path / "config.yaml").write_text(block.code, "utf-8")
    config = load_config(file=str(file))
    assert config.from_file and config.models


@pytest.mark.parametrize("block", to_run("json"), ids=str)
def test_json_parses(block):
    assert json.loads(block.code)


@cache
def help_of(command):
    with redirect_stdout(io.StringIO()) as shown, pytest.raises(SystemExit) as end:
        make_parser().parse_args([command, "--help"])
    assert end.value.code == 0, command
    return shown.getvalue()


@pages
def test_commands_in_sentences_have_real_names_and_flags(page):
    for command in re.findall(r"`((?:tokenmill|make|python -m) [a-z][^`]*)`", prose(page)):
        match command.partition(" -- ")[0].split():
            case ["tokenmill", name, *rest]:
                known = help_of(name)
            case ["python", _, module, *rest]:
                known = (ROOT / module.replace(".", "/")).with_suffix(".py").read_text("utf-8")
            case ["make", target, *_]:
                known, rest = "", []
                rules = re.findall(r"^([\w -]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
                assert target in " ".join(rules).split()
        flags = (word for word in rest if word.startswith("--"))
        assert [own for own in flags if not re.search(rf"{own}(?![\w-])", known)] == [], command
