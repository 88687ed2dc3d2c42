"""Removing models from a Hugging Face cache that other programs share."""

import os
from dataclasses import replace

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from engines.memory import Memory
from server.commands import rm
from server.config.load import load_config
from server.storage import pull, remove
from tests.hub import COMMIT, as_the_hub, files_in
from tests.in_process import serving

NAME, WEIGHTS = "acme/m", "model.safetensors"


@pytest.fixture(autouse=True)
def hub(tiny_folder, tmp_path):
    repos = {name: files_in(tiny_folder) for name in (NAME, "acme/other")}
    with as_the_hub(repos, tmp_path / "hub") as server:
        yield server


@pytest.fixture
def config(tmp_path):
    flags = {"cache_dir": str(tmp_path / "converted"), "port": "0", "engine": "onnx"}
    return load_config([NAME], flags, os.devnull)


def pulled(config, name=NAME, revision=None):
    pull(config, replace(config.spec(name), revision=revision), Memory())


def deleted_by_a_caller(config):
    """The server's log."""
    allowing = "allow_pull_and_delete: true\npreload: no\nmodels: {acme/other: }"
    with serving(config=allowing, cache_dir=config.cache_dir, ready=False) as server:
        assert server.http.request("DELETE", "/api/delete", json={"model": NAME}).status_code == 200
        assert NAME not in server.models()
        return server.log


def stored(tmp_path):
    """How many downloads of the weights there are, and how many conversions."""
    patterns = f"hub/*/snapshots/*/{WEIGHTS}", "converted/onnx/*/*/manifest.json"
    return [len(list(tmp_path.glob(pattern))) for pattern in patterns]


def test_what_we_downloaded_goes_unasked(config, tmp_path):
    pulled(config)
    assert not scan_cache_dir(tmp_path / "hub").warnings
    list(remove(config, config.models))
    assert stored(tmp_path) == [0, 0]
    assert not list(tmp_path.glob("hub/models--*"))


@pytest.mark.parametrize("theirs", ["before", "after", "again"])
def test_another_programs_download_needs_a_yes(hub, config, tmp_path, capsys, theirs):
    hub.repos[NAME]["vocab.txt"] = b"only they read it"
    if theirs == "before":
        snapshot_download(NAME)
    pulled(config)
    if theirs == "after":
        hf_hub_download(NAME, "vocab.txt")
    if theirs == "again":
        hf_hub_download(NAME, WEIGHTS, force_download=True)
    list(remove(config, config.models))
    assert (stored(tmp_path), config.pulled_models()) == ([1, 0], [])
    rm.run(config, yes=False)
    assert "give --yes" in capsys.readouterr().out
    assert stored(tmp_path) == [1, 0]
    rm.run(config, yes=True)
    assert stored(tmp_path) == [0, 0]


def test_a_caller_never_deletes_another_programs_download(config, tmp_path):
    snapshot_download(NAME)
    pulled(config)
    log = deleted_by_a_caller(config)
    assert stored(tmp_path) == [1, 0]
    assert "rm --yes" in log


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "left"), [("", 1), ("y", 0)])
def test_a_terminal_is_asked(shell, tmp_path, answer, left):
    snapshot_download(NAME)
    shell.environment |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with shell.terminal("rm", NAME) as terminal:
        terminal.expect(r"Delete its \d+ MB .*\[y/N\]")
        terminal.type(f"{answer}\r")
        assert terminal.status() == 0
    assert stored(tmp_path) == [left, 0]


@pytest.mark.parametrize(
    "pulls",
    [
        [(NAME, "main"), (NAME, COMMIT), (NAME, None)],
        [(NAME, None), (NAME, "main")],
        [(f"{NAME}|q4", "old"), (NAME, None)],
    ],
)
@pytest.mark.parametrize(
    "delete", [lambda config: list(remove(config, config.models)), deleted_by_a_caller]
)
def test_conversions_go_however_their_revision_was_spelled(config, tmp_path, pulls, delete):
    for name, revision in pulls:
        pulled(config, name, revision)
    assert stored(tmp_path)[1] == len(pulls)
    delete(config)
    assert stored(tmp_path) == [0, 0]
