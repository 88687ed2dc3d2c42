"""The three routes of /v1/audio, on real models."""

import base64
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import pytest

from engines.audio.decoding import RATE
from engines.audio.encoding import FORMATS
from engines.loading.sources import locate
from engines.transcription.types import Segment
from server.core.transcript import Transcript
from tests import hub
from tests.in_process import serving
from tests.live import events_of, running_server, user, wait_until
from tests.server.test_openapi import check_reply
from tests.server.test_refusals import refusal
from tests.sounds import VOICES, WHISPER, decoded, error_rate, file_of, silence, speech, words_of

HEARING, SPEAKING = "/v1/audio/transcriptions", "/v1/audio/speech"
IGNORED = "x-tokenmill-ignored-fields"
GREETING = "Good morning and thank you for calling"


def greeting(*kind):
    return file_of(speech()[: 11 * RATE // 5], *kind)


@pytest.fixture(scope="module")
def server(cache_dir, tiny_folder):
    models = f"{{chat: {{source: '{tiny_folder}', aliases: ['*']}}, {WHISPER}: , {VOICES}: }}"
    config = f"{{max_audio_size: 4MB, max_audio_time: 10m, preload: false, models: {models}}}"
    with serving(config=config, cache_dir=cache_dir, ready=False) as running:
        yield running


def hear(server, data=None, path=HEARING, **fields):
    return server.http.post(path, files={"file": ("a.bin", data or greeting())}, data=fields)


def speak(server, text="Hello there.", **fields):
    return server.http.post(SPEAKING, json={"input": text} | fields)


@pytest.mark.slow
def test_every_format_has_the_same_words_and_times(server):
    def ask(**fields):
        file = ("a.webm", greeting("webm", "libopus", 48000))
        return server.client.audio.transcriptions.create(file=file, model="whisper-1", **fields)

    plain, verbose = ask(), ask(response_format="verbose_json")
    assert words_of(plain.text) == words_of(GREETING) and plain.usage.seconds == 3
    assert (verbose.text, verbose.language, verbose.words) == (plain.text, "english", None)
    assert ask(response_format="text") == f"{plain.text}\n"
    [segment] = verbose.segments
    times = f"00:00:00,000 --> 00:00:{segment.end:06.3f}".replace(".", ",")
    assert ask(response_format="srt") == f"1\n{times}\n{plain.text}\n\n"
    assert ask(response_format="vtt") == f"WEBVTT\n\n{times.replace(',', '.')}\n{plain.text}\n\n"
    timed = ask(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert [word.word for word in timed.words] == plain.text.split()
    assert "".join(own.token for own in ask(include=["logprobs"]).logprobs).strip() == plain.text


def test_streamed_equals_plain_and_both_fit_the_document(server):
    data = file_of(speech(), "ogg", "libopus")
    plain = hear(
        server, data, response_format="verbose_json", **{"timestamp_granularities[]": "word"}
    )
    streamed = hear(server, data, stream="true", include="logprobs")
    *deltas, done = events_of(streamed)
    assert len(deltas) > 1
    assert "".join(own["delta"] for own in deltas) == done["text"] == plain.json()["text"]
    for response in (plain, streamed, hear(server), hear(server, language="x")):
        check_reply(response, HEARING)
    check_reply(speak(server, stream_format="sse"), SPEAKING)


def test_a_translation_says_so(server):
    body = hear(server, path="/v1/audio/translations", response_format="verbose_json").json()
    assert (body["task"], body["language"]) == ("translate", "english")
    assert "morning" in body["text"]


def test_the_language_and_the_prompt_steer_it(server):
    assert hear(server, language="de-AT").json()["languages"] == [{"code": "de"}]
    assert hear(server, **{"languages[]": ["fr", "English"]}).json()["languages"] == [
        {"code": "en"}
    ]
    train = file_of(speech()[11 * RATE // 5 : 78 * RATE // 10])
    for word, field in [("harbour", "prompt"), ("harbor", "keywords[]")]:
        hint = {field: f"<|endoftext|><|0.00|> We took the train to the {word}, a fine {word}."}
        assert re.findall("harbou?r", hear(server, train, **hint).json()["text"]) == [word]
    assert IGNORED not in hear(server, prompt="word " * 200).headers
    assert hear(server, prompt="word " * 300, vad="on").headers[IGNORED] == "vad, prompt"


def test_silence_has_no_text_and_no_language(server):
    body = hear(
        server, file_of(silence(100), "flac", "flac"), response_format="verbose_json"
    ).json()
    assert (body["text"], body["segments"], body["languages"], body["duration"]) == (
        "",
        [],
        [],
        100,
    )


def test_a_file_that_was_cut_short_is_named(server):
    whole = file_of(speech(), "flac", "flac")
    response = hear(server, whole[: len(whole) // 6])
    assert response.headers[IGNORED] == "file" and "morning" in response.json()["text"]


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({"language": "klingon"}, "invalid_value", "language"),
        ({"language": "yue"}, "invalid_value", "language"),
        ({"language": "en", "languages[]": "de"}, "invalid_value", "languages"),
        ({"temperature": "2"}, "invalid_value", "temperature"),
        ({"temperature": "nan"}, "invalid_value", "temperature"),
        ({"response_format": "diarized_json"}, "unsupported_parameter", "response_format"),
        ({"known_speaker_names[]": "Ann"}, "unsupported_parameter", "known_speaker_names"),
        ({"chunking_strategy[type]": "server_vad"}, "unsupported_parameter", "chunking_strategy"),
        ({"timestamp_granularities[]": "word"}, "invalid_value", "timestamp_granularities"),
        ({"stream": "true", "response_format": "srt"}, "invalid_value", "stream"),
        ({"model": "chat"}, "wrong_kind_of_model", "model"),
        ({"model": VOICES}, "wrong_kind_of_model", "model"),
    ],
)
def test_what_it_cannot_do_is_refused(server, fields, code, field):
    assert refusal(hear(server, **fields)) == (400, code, field)


def test_bad_files_and_forms_are_refused(server):
    too_long = file_of(silence(601), "flac", "flac")
    for data, cause in [(b"no sound", "Send wav"), (too_long, "max_audio_time")]:
        response = hear(server, data)
        assert refusal(response) == (400, "invalid_value", "file") and cause in response.text
    assert "max_audio_size" in hear(server, bytes(4_000_001)).text
    named = server.http.post(HEARING, files={"file": (None, "speech.wav")})
    assert refusal(named) == (400, "missing_required_parameter", "file")
    kind = {"content-type": "multipart/form-data; boundary=x"}
    for response in (
        server.http.post(HEARING, json={"file": "speech.wav"}),
        server.http.post(HEARING, content=b"--y\r\nnothing", headers=kind),
        server.http.post(HEARING, files=[("file", ("a", b"a"))] * 2),
    ):
        assert refusal(response) == (400, "invalid_form", None)


def test_a_stated_size_past_the_limit_is_refused_before_the_body(server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        head = f"POST {HEARING} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {10**10}\r\n"
        connection.sendall(f"{head}content-type: multipart/form-data; boundary=x\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_audio_models_are_listed_and_refuse_other_work(server):
    hear(server), speak(server)
    models = server.models()
    assert (models[WHISPER].task, models[VOICES].task) == ("transcription", "speech")
    for name, route in [(WHISPER, HEARING), (VOICES, SPEAKING)]:
        assert models[name].memory["needed_bytes"] > 50 * 10**6
        assert route in server.post(model=name).json()["error"]["message"]
        shown = server.http.post("/api/show", json={"model": name}).json()
        assert shown["capabilities"] == [models[name].task]
        for path, body in [
            ("/tokenize", {"messages": user("a")}),
            ("/v1/embeddings", {"input": "a"}),
        ]:
            assert server.http.post(path, json=body | {"model": name}).status_code == 400


def test_a_client_that_leaves_frees_the_model(server):
    files = {"file": ("a", file_of(np.tile(speech(), 12), "wav", "pcm_u8"))}
    with server.http.stream("POST", HEARING, files=files, data={"stream": "true"}) as response:
        next(response.iter_lines())
    with server.http.stream("POST", SPEAKING, json={"input": "Hello there. " * 300}) as response:
        next(response.iter_bytes())
    for name, route in [(WHISPER, HEARING), (VOICES, SPEAKING)]:
        wait_until(
            lambda route=route: server.metric("requests_total", route=route, outcome="cancelled"),
            30,
        )
        assert server.unload(name).json()["state"] == "unloaded"


@pytest.mark.slow
def test_hanging_up_and_shutting_down_log_no_traceback(cache_dir):
    files = {"file": ("a", file_of(np.tile(speech(), 20)))}
    config = "shutdown_time: 0.1s"
    with running_server(WHISPER, VOICES, cache_dir=cache_dir, config=config) as server:
        hear(server), speak(server)
        with pytest.raises(httpx.ReadTimeout):
            server.http.post(HEARING, files=files, timeout=httpx.Timeout(60, read=0.5))
        server.wait_for("outcome=cancelled")
        with server.http.stream("POST", SPEAKING, json={"input": "Hello. " * 580}) as response:
            server.process.terminate()
            with pytest.raises(httpx.RemoteProtocolError):
                response.read()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log and "reason=shutting_down" in server.log


def test_subtitles_keep_a_text_from_becoming_a_cue():
    text = " a\n\n2\n00:00:01,000 --> 00:00:02,000 <b>&"
    transcript = Transcript(1, "en", [Segment(3599.9996, 3661.5, text, [], [], [], 0, 0, 0, 0, 0)])
    assert transcript.written("srt").startswith("1\n01:00:00,000 --> 01:01:01,500\na 2 ")
    assert transcript.written("vtt").endswith("&lt;b&gt;&amp;\n\n")
    assert [transcript.written(kind).count("-->") for kind in ("srt", "vtt")] == [1, 1]


def test_what_it_says_is_heard_back(server):
    text = "Good morning, and thank you for calling. The weather will be cold and wet this evening."
    sound = server.client.audio.speech.create(model="tts-1", voice="alloy", input=text)
    assert sound.response.headers["content-type"] == "audio/mpeg"
    assert sound.response.headers[IGNORED] == "voice"
    assert error_rate(text, hear(server, sound.content, language="en").json()["text"]) < 0.3


@pytest.mark.parametrize("kind", FORMATS)
def test_speech_comes_in_each_format_sentence_by_sentence(server, kind):
    response = speak(server, "Hello there. How are you?", response_format=kind, stream_format="sse")
    *deltas, done = events_of(response)
    data = b"".join(base64.b64decode(own["audio"]) for own in deltas)
    seconds = len(data) / 48000 if kind == "pcm" else len(decoded(data)) / RATE
    assert len(deltas) >= 2 and done == {"type": "speech.audio.done"} and 1 < seconds < 4


def test_any_text_is_spoken_as_text(server):
    def seconds(text, **fields):
        return (
            len(speak(server, text, response_format="pcm", **fields).raise_for_status().content)
            / 48000
        )

    assert seconds("One.\0 Two, three, four, five, six.") > 2
    assert seconds("[[ 1234567 ]]") > 2  # As phonemes, it would be next to nothing.
    assert 0 < seconds(" ") < 0.5
    assert seconds(text := "One, two, three, four, five.", speed=4) < seconds(text) / 2.5


@pytest.mark.parametrize(
    "fields",
    [
        {"input": ""},
        {"input": "a" * 4097},
        {"voice": "nobody"},
        {"voice": "en_US-ljspeech-medium:nobody"},
        {"speed": 5},
        {"instructions": "Whisper it."},
        {"response_format": "ogg"},
        {"model": WHISPER},
    ],
)
def test_speech_refuses_by_name(server, fields):
    assert refusal(speak(server, **fields))[::2] == (400, *fields)


@pytest.mark.slow
def test_only_the_chosen_voice_downloads(cache_dir, tmp_path):
    files = locate(VOICES)
    graph, settings = (
        own.read_bytes() for own in files.fetch(files.of_voice("en_US-ljspeech-medium"))
    )
    repo = {
        f"{n}/{n}.onnx{end}": data
        for n in "abc"
        for end, data in [("", graph), (".json", settings)]
    }
    with (
        hub.as_the_hub({"own/voices": repo}, tmp_path) as fake,
        serving(
            "own/voices", "own/voices:c", cache_dir=cache_dir, config="preload: false", ready=False
        ) as server,
    ):
        fake.faults["HEAD", "config.json"] = [(404, {})] * 9  # As a mirror answers.
        assert speak(server, model="own/voices:c").is_success
        assert not [path for path in fake.paths if re.search("/[ab].onnx", path)]
        assert speak(server, voice="c").is_success
        assert not [path for path in fake.paths if "/b.onnx" in path]
        assert refusal(speak(server, model="own/voices:c", voice="b"))[2] == "voice"


@pytest.mark.slow
def test_a_voice_on_this_machine_needs_no_hub(cache_dir, tmp_path):
    files = locate(VOICES)
    graph, _ = (
        shutil.copy(own, tmp_path) for own in files.fetch(files.of_voice("en_US-ljspeech-medium"))
    )
    for name in ("a.onnx", "a.onnx.json", "b.onnx", "b.onnx.json"):
        (tmp_path / name).write_text("{}")
    Path(graph).rename(graph := tmp_path / "c.onnx")
    next(tmp_path.glob("en_*.json")).rename(tmp_path / "c.onnx.json")
    with serving(graph, tmp_path, cache_dir=cache_dir) as server:
        assert all(speak(server, model=name, voice="c").is_success for name in server.models())
        assert (
            "b.onnx.json has no settings"
            in speak(server, model=[*server.models()][1], voice="b").text
        )
        with pytest.raises(openai.BadRequestError, match="such as openai/whisper"):
            server.client.audio.transcriptions.create(file=greeting(), model="whisper-1")


@pytest.mark.slow
def test_an_hour_takes_no_more_memory_than_minutes_and_unloading_gives_it_back(cache_dir):
    minute = np.concatenate([speech(), silence(60)])[: 60 * RATE]
    piece = file_of(minute, "adts", "aac")
    with running_server(WHISPER, cache_dir=cache_dir) as server, ThreadPoolExecutor(1) as pool:
        process, peaks = psutil.Process(server.process.pid), []
        server.http.timeout = 900
        for minutes in (20, 60):
            asking, sizes = pool.submit(hear, server, piece * minutes), []
            wait_until(
                lambda a=asking, s=sizes: s.append(process.memory_info().rss) or a.done(), 900
            )
            assert asking.result().json()["text"].count("Thursday") == minutes
            peaks.append(max(sizes))
        assert peaks[1] < peaks[0] + 20 * 10**6
        server.unload(WHISPER)
        assert process.memory_info().rss < peaks[1] - 100 * 10**6
