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


def test_an_entry_with_every_option():
    write(
        "version: '1'\nidle_time: 2h\nmodels:\n  a/b:\n  small:\n"
        "    source: c/d\n    revision: v2\n"
        "    aliases: gpt-4o-mini, tiny\n    engine: Torch\n    context: AUTO\n    preload: yes\n"
        "    idle_time: 1.5 min\n    sampling: {temperature: 0}\n    allow_pickle: true\n"
    )
    first, small = load_config().models
    assert (first.preload, first.idle_time, first.allow_pickle) == (True, 7200, False)
    assert (small.revision, small.aliases, small.engine) == ("v2", ("gpt-4o-mini", "tiny"), "torch")
    assert (small.preload, small.idle_time, small.sampling) == (True, 90, {"temperature": 0})


def test_only_the_first_model_preloads_unless_the_file_says_otherwise():
    for setting, expected in {"auto": [True, False], "no": [False] * 2, "yes": [True] * 2}.items():
        write(f"preload: {setting}\nmodels:\n  a/b:\n  c/d:")
        assert [spec.preload for spec in load_config().models] == expected


def test_a_dtype_suffix_works_wherever_a_model_is_named():
    write("models:\n  small: {source: a/b|fp32, aliases: [tiny]}\n  c/d|q4:")
    specs = load_config(["tiny", "tiny|q8", "c/d|q4", "e/f|bf16"], {"dtype": "int8"}).models
    assert [(s.name, s.source, s.dtype) for s in specs] == [
        ("small", "a/b", "fp32"),
        ("small|q8", "a/b", "q8"),
        ("c/d|q4", "c/d", "q4"),
        ("e/f|bf16", "e/f", "bf16"),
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
        ("dtype: Q8_0", "dtype cannot be 'q8_0'.*nearest valid value is q8"),
        ("models:\n  a: {dtype: f32}", r"models\.a\.dtype.*nearest valid value is fp32"),
        ("port: 70000", "port cannot be 70000.*65535"),
        ("threads: true", "threads.*number"),
        ("kv_cache_memory: 4", "kv_cache_memory.*2GB"),
        ("allowed_hosts: [http://a.example]", "allowed_hosts.*bare host name"),
        ("allowed_origins: [a.example]", "allowed_origins.*https://"),
        ("models: [a/b]", "models.*must be a map"),
        ("version: 2", "reads version 1"),
        ("context: full", "context.*auto, or a whole number"),
        ("port\u00a0: 1", r"invisible character U\+00A0"),
        ("device: gpu", "device.*cuda"),
        ("idle_time: soon", "idle_time.*15m"),
        ("trust_remote_code: true", "belongs in a model's entry"),
        ("models:\n  a: {temperature: 0}", "temperature belongs under `sampling:`"),
        ("models:\n  a: {sampling: {temprature: 0}}", "nearest valid one is temperature"),
        ("models:\n  a: {sampling: {top_p: 2}}", r"sampling\.top_p cannot be 2"),
        ("models:\n  a: {aliases: b}\n  b:", "b is given twice"),
        ("port: 1\nport: 2", "line 2.*duplicate key"),
        ("models:\n\ta: b/c", "line 2.*indent with spaces"),
        ("port:8000", "space after the colon"),
        (b"port: 1\n# caf\xe9", "line 2: it is not plain text in UTF-8"),
    ],
)
def test_mistakes_are_named_in_one_line(text, words):
    write(text)
    with pytest.raises(ConfigError, match=rf"^config\.yaml.*{words}[^\n]*$"):
        load_config()


def test_errors_spell_a_setting_as_it_was_given(monkeypatch, caplog):
    with pytest.raises(ConfigError, match=r"^--dtype cannot be 'fp8'"):
        load_config(flags={"dtype": "fp8"})
    monkeypatch.setenv("TOKENMILL_THREDS", "2")
    monkeypatch.setenv("TOKENMILL_PORT", "http")
    with pytest.raises(ConfigError, match=r"^TOKENMILL_PORT cannot be 'http'"):
        load_config()
    assert "TOKENMILL_THREDS. The nearest valid variable is TOKENMILL_THREADS" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "api_keys: Bearer SECRET",
        "api_keys: ${SECRET}",
        "api_keys: 'SECRET,'",
        "api_keys: ''",
        "api_keys: *SECRET",
        "api_keys: !SECRET",
        "api_keys: SECRET\napi_keys: SECRET2",
        "models:\n  a/b:\n  api_keys: SECRET",
    ],
)
def test_a_slip_in_a_key_stops_the_server_and_is_not_shown(text):
    write(text)
    with pytest.raises(ConfigError) as refused:
        load_config()
    assert "SECRET" not in str(refused.value)


def test_both_key_variables_count_and_an_empty_one_is_refused(monkeypatch):
    monkeypatch.setenv("TOKENMILL_API_KEYS", "a, b")
    monkeypatch.setenv("TOKENMILL_API_KEY", "c")
    assert load_config().settings.api_keys == ["a", "b", "c"]
    monkeypatch.setenv("TOKENMILL_API_KEY", "")
    with pytest.raises(ConfigError, match="not empty"):
        load_config()


def test_a_draft_is_an_entry_or_a_source_and_has_no_draft_of_its_own():
    write("models:\n  a/a: {draft: b}\n  b: {source: b/b, draft: ./c|q4}", "in/config.yaml")
    first, second = load_config(file="in/config.yaml").models
    assert (first.draft.source, first.draft.draft) == ("b/b", None)
    assert (second.draft.source, second.draft.dtype) == (Path("in/c").absolute(), "q4")
    for draft, words in [("a/a", "large is its own draft"), ("smal", "Did you mean small")]:
        write(f"models:\n  large: {{source: a/a, draft: {draft}}}\n  small: b/b")
        with pytest.raises(ConfigError, match=words):
            load_config().catalog()


def test_prefixes_are_saved_only_with_a_folder_and_a_size():
    assert load_config().models[0].prefix_folder is None
    write("prefix_cache_dir: kept\nprefix_cache_size: 2GB", "in/config.yaml")
    folder = load_config(file="in/config.yaml").models[0].prefix_folder
    assert (folder.path, folder.size) == (Path("in/kept").absolute(), 2 * 10**9)
    for half in ("prefix_cache_dir: kept", "prefix_cache_size: 2GB"):
        write(half)
        with pytest.raises(ConfigError, match="go together"):
            load_config()


@pytest.mark.parametrize(
    "text", [r'cache_dir: "C:\temp"', r'models: {mine: "C:\new"}', r'cache_dir: "C:\models"']
)
def test_a_windows_path_in_double_quotes_gets_its_remedy(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match="'single quotes'"):
        load_config(file=str(tmp_path / "config.yaml")).catalog()
