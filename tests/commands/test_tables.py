"""`tokenmill batch --prompt`, on tables as people save them."""

import csv
import json
import logging

import pytest

from engines.errors import RequestError
from server.batch.rows import Recipe
from server.batch.table_writing import write_table
from server.batch.tables import Hints, open_table
from server.commands import batch
from server.config.load import load_config
from server.config.problems import ConfigError
from tests.live import wait_until

ROWS = [{"id": "007", "text": 'Grüße, "Ada"; hi'}, {"id": "2", "text": "two\nlines"}]
SAVED = {
    "plain.csv": 'id,text\n007,"Grüße, ""Ada""; hi"\n2,"two\nlines"',
    "excel.csv": '\ufeffid;text\r\n007;"Grüße, ""Ada""; hi"\r\n;\r\n2;"two\nlines"\r\n',
    "titled.csv": 'Text,\nMade, today,\n\nid,text\n\n007,"Grüße, ""Ada""; hi",\n2,"two\nlines"\n\n',
    "hinted.csv": 'sep=|\rid|text\r007|Grüße, "Ada"; hi\r2|"two\nlines"\r',
    "spaced.csv": 'id, text\n007, "Grüße, ""Ada""; hi"\n2, "two\nlines"\n',
    "tabs.tsv": 'id\ttext\n007\tGrüße, "Ada"; hi\n2\t"two\nlines"\n',
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps(ROWS, indent=2),
}
CITY = json.dumps({"properties": {"city": {"type": "string"}}, "required": ["city"]})


def saved(folder, name, text):
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def records(path, hints=None):
    table = open_table(path, ["text"], hints or Hints())
    table.keys_of("text")
    return [{table.columns[key]: cell for key, cell in row.cells.items()} for row in table.rows()]


def written(path, **options):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **options))


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    assert records(saved(tmp_path, name, SAVED[name])) == ROWS


def test_quotes_and_commas_that_nobody_escaped(tmp_path):
    cells = ["Good, thanks", '"No" she said', '"Open', "a;b"]
    listed = saved(tmp_path, "list.csv", "\n".join([" Text ", *cells]))
    assert records(listed) == [{" Text ": cell} for cell in cells]
    dumped = saved(tmp_path, "dump.tsv", "".join(f"{cell}\t1\n" for cell in ["text", *cells]))
    assert [row["text"] for row in records(dumped)] == cells
    paired = saved(tmp_path, "pair.tsv", 'n\ttext\n1\t"Best buy\n2\tFine\n3\tOf 12"\n')
    assert [row["text"] for row in records(paired)] == ['"Best buy', "Fine", 'Of 12"']
    legacy = saved(tmp_path, "old.csv", "text,b\nGrüße,1".encode("cp1252"))
    assert records(legacy, Hints(encoding="cp1252"))[0]["text"] == "Grüße"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,text\n1,a\n2,b, c\n", "Line 3 .* has 3 cells"),
        ('id,text\n1,a\n2,"b\n3,c\n', "line 3 .* quotes do not pair up"),
        ("id,texts\n1,a\n", "no column 'text'. It has 'id', 'texts'. Did you mean texts"),
        ("text,text\na,b\n", "2 columns named 'text'"),
        ("text,a;text\n1,2;3\n", "--separator"),
        ("text,b\nGrüße,1".encode("cp1252"), "--encoding"),
        ("text,b\na,1".encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04", "CSV UTF-8"),
        ("\n\n", "no header"),
        ("text\nHi\nCall, text, or write\n", "line 1 or line 3. Say which with --header-line"),
        ('{"text": "a"}\n{"text": \n', "Line 2 .* no JSON object"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        records(saved(tmp_path, "in.csv", text))


def test_no_new_cell_is_a_formula(tmp_path):
    guarded = ["=1+1", " +A1", "-2+3", "@SUM(1)", "\t=1", "\r=1", '"=1', "\uff1d1"]
    inside = {"a;=1": "a;'=1", "a\n@SUM(1)": "a\n'@SUM(1)", "a,-cmd|x": "a,'-cmd|x"}
    for payload in ("-2+3+cmd|' /C a'!A0", "+1+SUM(A1)", "+A1", "- SUM(A1)", "- a|b", '"=1'):
        inside |= {f"a{mark}{payload}": f"a{mark}'{payload}" for mark in ";\n"}
    expected = {text: f"'{text}" for text in guarded[:4] + guarded[6:]} | inside
    expected |= {
        own: str(own)
        for own in (-5, "-5.5", "a = b", "[1,-2]", "a\n---\nb", "Buy:\n- milk (fresh)")
    }
    table = open_table(saved(tmp_path, "in.csv", "text,n\n=OURS(),-1\n"), ["text"], Hints())
    [row] = table.rows()
    texts = [*expected, *guarded[4:6]]
    write_table(tmp_path / "out.csv", table, ["=new"], [(row, {"=new": text}) for text in texts])
    cells = [own["'=new"] for own in written(tmp_path / "out.csv")]
    assert cells[:-2] == list(expected.values()) and [cell[0] for cell in cells[-2:]] == ["'"] * 2
    assert written(tmp_path / "out.csv")[0]["text"] == "=OURS()"
    table = open_table(saved(tmp_path, "in.jsonl", '{"text": "=1"}'), ["text"], Hints())
    write_table(tmp_path / "out.csv", table, [], [(row, {}) for row in table.rows()])
    assert written(tmp_path / "out.csv") == [{"text": "'=1"}]


def test_columns_of_one_name_all_reach_json(tmp_path):
    table = open_table(saved(tmp_path, "in.csv", "text,a,a,a\n1,2,3,4"), ["text"], Hints())
    write_table(tmp_path / "out.jsonl", table, ["a_2"], [(r, {"a_2": "5"}) for r in table.rows()])
    assert [*json.loads((tmp_path / "out.jsonl").read_text()).values()] == [*"12345"]


def test_only_a_columns_braces_are_filled():
    recipe = Recipe('{"a": {"b": {n}}} {"c": {"d": 1}} {{"e": {{}}}} {} {n}', None, None, None, {})
    [message] = recipe.body(lambda _: "{n}}")["messages"]
    assert message["content"] == '{"a": {"b": {n}}}} {"c": {"d": 1}} {"e": {}} {} {n}}'


@pytest.fixture
def run(scripts, player, cache_dir, tmp_path, monkeypatch, capsys):
    """The command in this process. Gives what it printed."""
    monkeypatch.setattr(batch, "use_one_heap", lambda: None)
    config = json.dumps({"models": {"m": str(player)}, "context": 200, "threads": 1})
    file = saved(tmp_path, "config.yaml", config)

    def run(source, target, prompt="{text}", **flags):
        config = load_config((), {"cache_dir": str(cache_dir)}, str(file))
        batch.run(config, source, tmp_path / target, None, prompt, **flags)
        return "".join(capsys.readouterr())

    level = (logger := logging.getLogger("tokenmill")).level
    yield run
    logger.setLevel(level)


def test_each_row_is_written_again_with_its_new_columns(run, tmp_path):
    lines = [
        "\ufefftext;Reply",
        "Endless!;1",
        "Count!;2",
        ";3",
        f"{'long ' * 200};4",
        "{text} City?;5",
    ]
    source, out = saved(tmp_path, "in.csv", "\n".join(lines)), tmp_path / "out.csv"
    assert "Rows in " in (said := run(source, "out.csv")) and ": 5. 3 failed." in said
    assert out.read_bytes().startswith("\ufefftext;Reply;reply_2;error\r\n".encode())
    rows = written(out, delimiter=";")
    assert [row["Reply"] for row in rows] == [*"12345"]
    assert [row["reply_2"][:9] for row in rows] == ["mill mill", "one, two.", "", "", '{"city": ']
    causes = ["cut off", "", "no text", "too long", ""]
    assert all(
        c in r["error"] and bool(c) == bool(r["error"]) for c, r in zip(causes, rows, strict=True)
    )
    with pytest.raises(ConfigError, match="is left as it is"):
        run(source, "out.csv")
    out.unlink()
    saved(
        tmp_path,
        "in.csv",
        "\n".join([lines[0], "Count!;6", *lines[:0:-1]]).replace("long ", "a", 199),
    )
    assert ": 6, 3 of them from an earlier run." in run(source, "out.csv")
    again = {row["Reply"]: row["reply_2"] for row in written(out, delimiter=";")}
    assert [again[key] for key in "1256"] == [rows[n]["reply_2"] for n in (0, 1, 4, 1)]
    out.unlink()
    assert "earlier run" not in run(source, "out.csv", "Now {text}")


def test_a_schema_and_labels_give_columns(run, tmp_path):
    source = saved(tmp_path, "in.jsonl", '{"text": "City?", "n": [1]}\n{"text": "City? Yes."}')
    run(source, "out.json", 'As {"city": "x"}, {{please}}: {TEXT}', schema=CITY)
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"text": "City?", "n": [1], "city": "Oslo", "error": None},
        {"text": "City? Yes.", "city": "Oslo", "error": None},
    ]
    run(source, "out.tsv", labels="yes, no")
    first, _ = written(tmp_path / "out.tsv", delimiter="\t")
    assert (first["n"], first["label"] in ("yes", "no"), float(first["probability"]) >= 0.5) == (
        "[1]",
        True,
        True,
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"prompt": None}, "Is it a table"),
        ({"prompt": None, "labels": "a,b"}, "--labels is for a table"),
        ({"prompt": "Hello"}, "names no column"),
        ({"labels": "a,a"}, "different texts"),
        ({"labels": "a,b", "max_tokens": 3}, "remove it or --max-tokens"),
        ({"schema": '{"type": "strin"}'}, "schema cannot be enforced"),
        ({"temperature": 9}, "temperature"),
        ({"encoding": "klingon"}, "unknown"),
    ],
)
def test_a_fault_of_the_command_writes_no_table(run, tmp_path, flags, words):
    with pytest.raises((ConfigError, RequestError), match=words):
        run(saved(tmp_path, "in.csv", "text\na"), "out.csv", **flags)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.slow
def test_a_killed_run_goes_on(shell, player):
    cues = [("Count!", "City?")[n % 2] for n in range(600)]
    saved(
        shell.folder, "in.csv", "n,text\n" + "".join(f"{n},{cue}\n" for n, cue in enumerate(cues))
    )
    command = ("batch", "in.csv", "out.csv", "--model", player, "--prompt", "{n} {text}")
    progress = shell.folder / "out.csv.progress"
    with shell.start(*command) as process:
        wait_until(lambda: (progress.exists() and progress.stat().st_size) or process.poll())
        process.kill()
    assert 0 < (before := progress.read_bytes().count(b"\n")) < 600
    assert f"600, {before} of them from an earlier run. 0 failed." in shell.run(*command)[0]
    rows = [(int(row["n"]), row["reply"][0]) for row in written(shell.folder / "out.csv")]
    assert rows == [(n, "o{"[n % 2]) for n in range(600)]
