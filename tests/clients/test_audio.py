"""OpenAI's SDKs on /v1/audio, with a real Whisper and a real voice."""

import asyncio
import base64
import json
import os
import re

import openai
import pytest

from tests.clients.speech import RECORDING, SPOKEN, assert_says, wav_of, words_of
from tests.clients.test_snippets import HERE, output_of

SENTENCES = "Good morning, and thank you for calling. Heavy rain is expected on Thursday."
HEARING = {"model": "whisper-1", "file": RECORDING}
SPEAKING = {"model": "tts-1", "voice": "alloy", "input": SENTENCES}


@pytest.fixture
def audio(server):
    return server.client.audio


@pytest.fixture(params=["transcriptions", "translations"])
def listen(request, audio):
    return lambda **options: getattr(audio, request.param).create(**HEARING | options)


def heard_in(audio, sound):
    return audio.transcriptions.create(model="ears", file=("sound", sound), language="en").text


def test_json_and_text(listen):
    assert_says(text := listen().text)
    assert listen(response_format="text").strip() == text


@pytest.mark.parametrize(("kind", "head", "mark"), [("srt", "1\n", ","), ("vtt", "WEBVTT\n", ".")])
def test_subtitles(listen, kind, head, mark):
    subtitles, time = listen(response_format=kind), rf"\d\d:\d\d:\d\d[{mark}]\d{{3}}"
    assert subtitles.startswith(head)
    assert_says(" ".join(re.findall(rf"^{time} --> {time}\n(.+)", subtitles, re.M)))


def test_segments_fit_the_sdks_own_types(listen):
    verbose = listen(response_format="verbose_json")
    type(verbose).model_validate(verbose.to_dict())  # The SDK itself checks nothing.
    assert verbose.language == "english"
    assert verbose.duration / 2 < verbose.segments[-1].end <= verbose.duration
    assert_says("".join(segment.text for segment in verbose.segments))


def test_words_have_times_in_order(audio):
    verbose = audio.transcriptions.create(
        **HEARING, response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    assert words_of(" ".join(word.word for word in verbose.words)) == words_of(verbose.text)
    times = [time for word in verbose.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert verbose.duration / 2 < times[-1] <= verbose.duration
    assert verbose.segments


def test_a_streamed_transcript_equals_the_plain_one(audio):
    *deltas, done = audio.transcriptions.create(**HEARING, stream=True, include=["logprobs"])
    assert {delta.type for delta in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(delta.delta for delta in deltas) == done.text
    assert done.text == audio.transcriptions.create(**HEARING).text
    assert "".join(entry.token for entry in done.logprobs).strip() == done.text


@pytest.mark.parametrize(
    ("kind", "media_type"),
    {
        "mp3": "mpeg",
        "opus": "ogg",
        "aac": "aac",
        "flac": "flac",
        "wav": "wav",
        "pcm": "pcm",
    }.items(),
)
def test_speech_in_each_format_is_understood(audio, kind, media_type):
    sound = audio.speech.create(**SPEAKING, response_format=kind)
    assert sound.response.headers["content-type"] == f"audio/{media_type}"
    playable = wav_of(sound.content) if kind == "pcm" else sound.content
    assert_says(heard_in(audio, playable), SENTENCES)


def test_speed_shortens_speech(audio):
    usual, fast = (
        len(audio.speech.create(**SPEAKING, response_format="pcm", speed=speed).content)
        for speed in (1, 2)
    )
    assert 0.35 < fast / usual < 0.65


def test_speech_streams_as_events(audio):
    with audio.speech.with_streaming_response.create(**SPEAKING, stream_format="sse") as response:
        *deltas, done = (json.loads(line[6:]) for line in response.iter_lines() if "{" in line)
    assert done["type"] == "speech.audio.done"
    assert len(deltas) > 1
    assert_says(heard_in(audio, b"".join(base64.b64decode(d["audio"]) for d in deltas)), SENTENCES)


def test_the_async_sdk_streams_speech_to_a_file_and_hears_it(server, tmp_path):
    async def run(audio, file):
        async with audio.speech.with_streaming_response.create(**SPEAKING) as response:
            await response.stream_to_file(file)
        stream = await audio.transcriptions.create(model="whisper-1", file=file, stream=True)
        return [event async for event in stream][-1].text

    client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none")
    assert_says(asyncio.run(run(client.audio, tmp_path / "speech.mp3")), SENTENCES)


def test_errors_are_typed_and_name_their_field(audio):
    for create, options, field in [
        (audio.transcriptions.create, HEARING | {"file": ("notes.mp3", b"No sound.")}, "file"),
        (audio.translations.create, HEARING | {"model": "chat"}, "model"),
        (audio.speech.create, SPEAKING | {"input": "a" * 4097}, "input"),
        (audio.speech.create, SPEAKING | {"voice": "nobody"}, "voice"),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            create(**options)
        assert refusal.value.param == field


def test_javascript(server, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "BASE_URL": f"{server.url}/v1"}
    env |= {"RECORDING": str(RECORDING), "SPOKEN": SPOKEN}
    report = output_of(
        "node", "--test", "--test-reporter=tap", "audio.test.mjs", cwd=HERE / "js", env=env
    )
    assert re.search(r"^# pass [1-9]", report, re.M)
