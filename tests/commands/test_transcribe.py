"""`tokenmill transcribe`, and the library's call."""

import io
import json

import pytest

import tokenmill
from tests.server.test_audio import GREETING, greeting
from tests.sounds import WHISPER, words_of


@pytest.fixture
def transcribe(shell):
    (shell.folder / "a b.m4a").write_bytes(greeting("ipod", "aac", 44100))
    (shell.folder / "broken.wav").write_bytes(b"RIFF")
    (shell.folder / "config.yaml").write_text(f"models: {{{WHISPER}: }}")
    return lambda *words, **options: shell.run("transcribe", *words, **options)


def test_the_library_takes_a_file_or_its_bytes(tmp_path, cache_dir):
    (file := tmp_path / "a.wav").write_bytes(greeting())
    with tokenmill.load(WHISPER, cache_dir=cache_dir, threads=1) as model:
        heard = model.transcribe(file)
        assert heard == model.transcribe(greeting()) == model.transcribe(io.BytesIO(greeting()))
        assert (words_of(str(heard)), heard.language) == (words_of(GREETING), "en")
        assert heard.text in heard.srt and not heard.words
        assert [own.text for own in model.transcribe(file, words=True).words] == heard.text.split()
        with pytest.warns(UserWarning, match="prompt"):
            model.transcribe(file, prompt="word " * 300)
        with pytest.raises(tokenmill.Error, match="Send wav"):
            model.transcribe(b"nothing")
        with pytest.raises(tokenmill.Error, match="Cannot read"):
            model.transcribe(tmp_path / "missing.wav")
        with pytest.raises(tokenmill.Error, match="transcribes speech"):
            model.chat("Hello!")


@pytest.mark.slow
def test_one_bad_file_does_not_lose_the_others(transcribe):
    output, errors = transcribe(
        "broken.wav", "missing.wav", "-", "--format", "json", piped=greeting(), status=1
    )
    heard = json.loads(output)
    assert heard["file"] == "-" and len(heard["words"]) == len(GREETING.split())
    assert (
        "broken.wav: it is empty" in errors
        and "missing.wav: No such" in errors
        and "2 of 3" in errors
    )


@pytest.mark.slow
def test_it_writes_subtitles_and_overwrites_nothing(transcribe, shell):
    assert not transcribe("a b.m4a", "--format", "srt", "--output-dir", "out")[0]
    assert (shell.folder / "out/a b.srt").read_text().startswith("1\n00:00:00,000 --> ")
    assert "Skipped" in transcribe("a b.m4a", "--format", "srt", "--output-dir", "out")[1]
    assert "--output-dir" in transcribe("a b.m4a", "broken.wav", "--format", "vtt", status=1)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("transcribe")
def test_a_terminal_gets_a_bar(shell):
    with shell.terminal("transcribe", "a b.m4a") as terminal:
        terminal.expect("a b.m4a: 100%")
        terminal.expect("Good morning")
        assert terminal.status() == 0
