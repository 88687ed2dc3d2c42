"""Files of every kind give the same samples, and nothing else is opened."""

import gc
import io
import socket
import struct

import av
import numpy as np
import psutil
import pytest

from engines.audio.decoding import RATE, Recording, _Nameless
from engines.audio.encoding import FORMATS, encoded
from engines.errors import RequestError
from tests.sounds import decoded, file_of, speech

pytestmark = pytest.mark.filterwarnings("error")  # PyAV's would land in the server's log.

SHORT = slice(0, 3 * RATE)
KINDS = [
    ("wav", "pcm_u8", 8000, "mono"),
    ("wav", "pcm_s24le", 96000, "5.1"),
    ("wav", "pcm_f32le", 44100, "stereo"),
    ("wav", "pcm_mulaw", 8000, "mono"),
    ("mp3", "libmp3lame", 44100, "stereo"),
    ("ipod", "aac", 48000, "stereo"),
    ("adts", "aac", 22050, "mono"),
    ("webm", "libopus", 48000, "stereo"),
    ("ogg", "libopus", 16000, "mono"),
    ("flac", "flac", 11025, "7.1"),
    ("mpegts", "aac", 48000, "stereo"),
    ("avi", "ac3", 48000, "stereo"),
    ("caf", "alac", 44100, "mono"),
]


def likeness(one, other):
    """At the best delay, since some codecs add one."""
    size = len(one) + len(other)
    products = np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj())
    return products.max() / np.linalg.norm(one) / np.linalg.norm(other)


def measured(data, longest=np.inf):
    list((recording := Recording(io.BytesIO(data), longest)).measure())
    return recording


def refusal(data, longest=np.inf):
    with pytest.raises(RequestError) as caught:
        list(measured(data, longest).samples())
    assert caught.value.field == "file"
    return str(caught.value)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_kind_gives_its_sound_and_its_length(kind):
    recording = measured(file_of(speech()[SHORT], *kind))
    assert recording.seconds == pytest.approx(3, abs=0.15)
    assert likeness(np.concatenate([*recording.samples()]), speech()[SHORT]) > 0.9
    assert not recording.is_damaged


@pytest.mark.parametrize("kind", [("wav", "pcm_s16le"), ("flac", "flac"), ("matroska", "aac")])
def test_tags_in_another_encoding_do_no_harm(kind):
    data = file_of(speech()[SHORT], *kind)
    assert b"Lavf" in data  # The encoder's name, in a tag.
    assert np.array_equal(decoded(data.replace(b"Lavf", "Café".encode("latin-1"))), decoded(data))


def test_channels_that_have_no_names_are_all_heard_and_do_not_cancel():
    for gains in ([0, 0, 1], [0] * 9 + [1], [1, -1]):
        channels, count = (speech()[SHORT, None] * gains * 30000).astype("<i2"), len(gains)
        form = struct.pack("<IHHIIHH", 16, 1, count, RATE, 2 * count * RATE, 2 * count, 16)
        body = (
            b"WAVEfmt " + form + b"data" + struct.pack("<I", channels.nbytes) + channels.tobytes()
        )
        assert (
            likeness(decoded(b"RIFF" + struct.pack("<I", len(body)) + body), speech()[SHORT]) > 0.99
        )


def test_a_browsers_webm_states_no_length_and_is_held_to_the_limit_at_once():
    data = file_of(speech(), "webm", "libopus", 48000, live=True)
    with av.open(io.BytesIO(data)) as container:
        assert container.duration is None
    assert measured(data).seconds == pytest.approx(len(speech()) / RATE, abs=0.1)
    with pytest.raises(RequestError, match=r"limit of 10 s.*max_audio_time"):
        measured(data, 10)


def test_joined_files_may_change_their_rate():
    parts = (("adts", "aac", 44100, "stereo"), ("adts", "aac", 16000, "mono"))
    data = b"".join(file_of(speech()[SHORT], *kind) for kind in parts)
    assert len(decoded(data)) / RATE == pytest.approx(6, abs=0.3)


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.wav").write_bytes(file_of(speech()[SHORT]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/own.wav"
        for name in ("own.wav", tmp_path / "own.wav", address):
            for playlist in (
                f"ffconcat version 1.0\nfile '{name}'\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{name}\n#EXT-X-ENDLIST\n",
            ):
                assert "no recording" in refusal(playlist.encode())
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_what_is_no_sound_is_refused():
    whole = file_of(speech()[SHORT], "ipod", "aac")
    for data in (b"", b"Hello" * 100, np.random.default_rng(0).bytes(5000), whole[:-900]):
        assert "Send wav" in refusal(data)
    assert "Send wav" in refusal(file_of(speech())[:78])


def test_a_missing_end_is_told_and_much_damage_is_refused():
    whole = file_of(speech(), "flac", "flac")
    assert measured(whole[: len(whole) // 2]).is_damaged
    data = bytearray(file_of(speech(), "ipod", "aac"))
    data[20_000:60_000] = np.random.default_rng(0).bytes(40_000)
    assert "damaged near" in refusal(data)


@pytest.mark.parametrize("kind", KINDS[4:], ids=str)
def test_any_damage_gives_finite_samples_or_a_refusal(kind):
    whole, rng = file_of(speech()[:RATE], *kind), np.random.default_rng(0)
    for _ in range(30):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(0, rng.choice([200, len(data)]), 4)] = rng.integers(0, 256, 4)
        try:
            assert np.isfinite(decoded(data[: rng.choice([len(data), len(data) // 2])])).all()
        except RequestError as error:
            assert error.field == "file"


@pytest.mark.parametrize("audio_format", FORMATS)
def test_each_piece_is_encoded_before_the_next_is_made(audio_format):
    made = []
    pieces = (made.append(own) or own for own in np.split(speech()[: 6 * RATE], 2))
    written = [(len(made), data) for data in encoded(pieces, RATE, audio_format)]
    whole = b"".join(data for _, data in written)
    assert sum(len(data) for count, data in written if count == 1) > 0.3 * len(whole)
    if audio_format == "pcm":
        assert len(whole) == 2 * 24000 * 6
    else:
        assert likeness(decoded(whole), speech()[: 6 * RATE]) > 0.9


@pytest.mark.parametrize("speed", [0.25, 0.6, 1.5, 4])
def test_speed_changes_the_length_and_not_the_pitch(speed):
    tone = np.sin(2 * np.pi * 440 * np.arange(4 * RATE, dtype=np.float32) / RATE) / 2
    heard = decoded(b"".join(encoded([tone], RATE, "wav", speed)))
    assert len(heard) == pytest.approx(len(tone) / speed, rel=0.03)
    assert abs(np.fft.rfft(heard)).argmax() * RATE / len(heard) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_a_videos_sound_keeps_its_times(container):
    with av.open(file := io.BytesIO(), "w", container) as output:
        video, sound = output.add_stream("mpeg4", 1), output.add_stream("aac", RATE, layout="mono")
        for _ in range(20):
            output.mux(video.encode(av.VideoFrame(video.cctx.width, video.cctx.height, "yuv420p")))
        frame = av.AudioFrame.from_ndarray(speech()[None, SHORT], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 10 * RATE
        output.mux(video.encode(None) + sound.encode(frame) + sound.encode(None))
    recording = measured(file.getvalue())
    assert recording.seconds == pytest.approx(13, abs=0.2) and not recording.is_damaged
    samples = np.concatenate([*recording.samples()])
    assert not samples[: 98 * RATE // 10].any()
    assert likeness(samples[98 * RATE // 10 :], speech()[SHORT]) > 0.9


def test_a_wav_is_heard_to_its_true_end_whatever_its_header_says():
    whole, first = file_of(speech()[SHORT]), file_of(speech()[:RATE])
    for data, seconds, is_damaged in [
        (whole[: len(whole) // 2], 1.5, True),
        (first + whole[len(first) :], 3, True),
        (file_of(speech()[SHORT], live=True), 3, False),
    ]:
        assert measured(data).seconds == pytest.approx(seconds, abs=0.01)
        assert measured(data).is_damaged == is_damaged


def test_joined_mp3s_are_whole():
    recording = measured(file_of(speech()[SHORT], "mp3", "libmp3lame") * 3)
    assert sum(map(len, recording.samples())) / RATE == pytest.approx(9, abs=0.5)
    assert not recording.is_damaged


def test_no_thread_waits_for_the_garbage_collector():
    samples, process = speech()[:RATE], psutil.Process()
    gc.disable()
    try:
        before = {thread.id for thread in process.threads()}
        decoded(b"".join(encoded([samples], RATE, "mp3", speed=2)))
        assert {thread.id for thread in process.threads()} <= before
    finally:
        gc.enable()


def test_a_file_that_has_closed_raises_nothing_for_pyav_to_print():
    (upload := io.BytesIO(b"sound")).close()
    assert (_Nameless(upload).read(4), _Nameless(upload).seek(0)) == (b"", -1)
