from pathlib import Path

import pytest

from server.config.load import load_config
from server.config.problems import ConfigError
from server.config.schema import DEFAULT_MODEL, Settings

SHIPPED = Path(__file__).parents[2] / "config.yaml"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))


def write(text, path="config.yaml"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_the_shipped_file_holds_every_default():
    shipped, bare = load_config(file=str(SHIPPED)), load_config()
    assert shipped.models == bare.models
    assert dict(shipped.settings) | {"models": {}} == dict(bare.settings)
    assert bare.models[0].source == DEFAULT_MODEL
    assert [key for key in Settings.model_fields if f"{key}:" not in SHIPPED.read_text()] == []


def test_where_the_file_is_looked_for(monkeypatch):
    write("port: 1", "user/tokenmill/config.yaml")
    assert load_config().settings.port == 1
    write("port: 2")
    assert load_config().settings.port == 2
    write("port: 3", "named.yaml")
    monkeypatch.setenv("TOKENMILL_CONFIG", "named.yaml")
    assert load_config().settings.port == 3
    with pytest.raises(ConfigError, match=r"Cannot read absent\.yaml"):
        load_config(file="absent.yaml")


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch):
    write("context: 10\nmodels:\n  a/b:\n  c/d: {context: 20}")

    def contexts(**flags):
        return [spec.context for spec in load_config(flags=flags).models]

    assert contexts() == [10, 20]
    monkeypatch.setenv("TOKENMILL_CONTEXT", "30")
    assert contexts() == [30, 30]
    assert contexts(context="40") == [40, 40]
    assert contexts(context="auto") == [None, None]


def test_named_models_replace_the_files_and_may_use_its_entries():
    write("models:\n  small: {source: a/b, dtype: q4}\n  unused: c/d")
    specs = load_config(["e/f", "small"]).models
    assert [(s.name, s.source, s.dtype) for s in specs] == [
        ("e/f", "e/f", "auto"),
        ("small", "a/b", "q4"),
    ]


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    write("cache_dir: converted\nmodels:\n  a: ./one\n  b: ~/two", "etc/config.yaml")
    first, second = load_config(file="etc/config.yaml").models
    assert (first.source, first.cache_dir) == (tmp_path / "etc/one", tmp_path / "etc/converted")
    assert second.source == Path.home() / "two"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(encoding):
    text = "port: '8080'  # é\nkv_cache_memory: 1.5 gb\nallowed_hosts:\nmodels:\n    360: a/b\n"
    write(text.replace("\n", "\r\n").encode(encoding))
    config = load_config()
    assert (config.settings.port, config.settings.kv_cache_memory) == (8080, 1_500_000_000)
    assert config.models[0].name == "360"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot: 1", "unknown key prot.*nearest valid one is port"),
        ("prot:", "unknown key prot"),
        ("models:\n  a: {sorce: b/c}", r"models\.a\.sorce.*nearest valid one is source"),
        ("models:\n  a:\n    port: 1", r"models\.a\.port belongs at the top level"),
        ("source: a/b", "source belongs in a model's entry"),
        ("models:\n  a:\n  source: b/c", "source.*indent"),
        ("dtype: Q8_0", "dtype cannot be 'Q8_0'.*nearest valid value is q8"),
        ("models:\n  a: {dtype: f32}", r"models\.a\.dtype.*nearest valid value is fp32"),
        ("port: 70000", "port cannot be 70000.*65535"),
        ("threads: true", "threads.*number"),
        ("kv_cache_memory: 4", "kv_cache_memory.*2GB"),
        ("allowed_hosts: [http://a.example]", "allowed_hosts.*bare host name"),
        ("allowed_origins: [a.example]", "allowed_origins.*https://"),
        ("models: [a/b]", "models.*must be a map"),
        ("version: 2", "reads version 1"),
        ("port: 1\nport: 2", "line 2.*duplicate key"),
        ("models:\n\ta: b/c", "line 2.*indent with spaces"),
        ("port:8000", "space after the colon"),
        (b"# caf\xe9\nport: 1", "UTF-8"),
    ],
)
def test_mistakes_are_named_in_one_line(text, words):
    write(text)
    with pytest.raises(ConfigError, match=rf"^config\.yaml.*{words}[^\n]*$"):
        load_config()


def test_errors_spell_a_setting_as_it_was_given(monkeypatch, caplog):
    with pytest.raises(ConfigError, match=r"^--dtype cannot be 'fp16'"):
        load_config(flags={"dtype": "fp16"})
    monkeypatch.setenv("TOKENMILL_THREDS", "2")
    monkeypatch.setenv("TOKENMILL_PORT", "http")
    with pytest.raises(ConfigError, match=r"^TOKENMILL_PORT cannot be 'http'"):
        load_config()
    assert "TOKENMILL_THREDS. The nearest valid variable is TOKENMILL_THREADS" in caplog.text
