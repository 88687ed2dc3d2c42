import os

import pytest

from tests import scripted, tiny
from tests.commands.shell import Shell
from tests.in_process import serving

SCRIPT = {
    "": "Hello there.",
    "Count!": "one, two. three 🌾 four",
    "Think!": "<think>Let me see now.</think>So.",
    "City?": '{"city": "Oslo"}',
    "Call!": '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>',
    "Paint!": "a\x1b]0;title\x07b",
    "Endless!": "mill " * 20_000,
}
# On request, its error shows what the model was sent.
_TEMPLATE = (
    "{% if 'Tell!' in messages[-1].content %}"
    "{{ raise_exception('got ' ~ messages | map(attribute='content') | list | tojson) }}{% endif %}"
    "{# </think> #}" + tiny.TEMPLATE
)


@pytest.fixture(scope="session")
def player(tmp_path_factory):
    """A scripted model's folder."""
    return tiny.save_scripted(tmp_path_factory.mktemp("player"), SCRIPT, _TEMPLATE)


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.setattr("engines.registry.residents.open_model", scripted.open_model)


@pytest.fixture
def shell(tmp_path, cache_dir):
    own = {f"XDG_{kind}_HOME": str(tmp_path / kind.lower()) for kind in ("CONFIG", "STATE")}
    own |= {"TOKENMILL_CACHE_DIR": str(cache_dir), "TOKENMILL_PORT": "0", "TOKENMILL_THREADS": "1"}
    return Shell(tmp_path, os.environ | own)


@pytest.fixture
def server(scripts, player, shell, cache_dir):
    """Where the shell's commands look for one. It answers to any name."""
    config = f"models: {{served: {{source: '{player}', aliases: ['*'], idle_time: 1h}}}}"
    with serving(config=config, cache_dir=cache_dir) as running:
        shell.environment["TOKENMILL_PORT"] = running.url.rpartition(":")[2]
        yield running
