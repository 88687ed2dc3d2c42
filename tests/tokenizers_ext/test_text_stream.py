from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tokenizers_ext.text_stream import TextStream

# A small alphabet, so that stops often match, overlap and nearly match.
ALPHABET = "ab é水🌾"
STOPS = st.lists(st.text(ALPHABET, min_size=1, max_size=4), max_size=3)


@st.composite
def split(draw, whole):
    data = draw(whole)
    cuts = draw(st.sets(st.integers(0, len(data))))
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *cuts}))]


TEXT_PIECES = split(st.text(ALPHABET, max_size=24).map(str.encode))


def run(pieces, stops=(), **options):
    stream = TextStream(stops, **options)
    releases = []
    for index, piece in enumerate(pieces):
        releases.append(stream.push(index, piece, last=index == len(pieces) - 1))
        if stream.stopped:
            break
    text = "".join(release.text for release in releases)
    return text, [token for release in releases for token in release.tokens], stream.stopped


def before_first_stop(text, stops):
    for end in range(len(text) + 1):
        if matched := [stop for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(map(len, matched))], True
    return text, False


@settings(max_examples=1500)
@given(TEXT_PIECES, STOPS)
def test_any_split_gives_the_same_reply(pieces, stops):
    text, tokens, stopped = run(pieces, stops)
    assert (text, stopped) == before_first_stop(b"".join(pieces).decode(), stops)
    assert b"".join(piece for _, piece in tokens) == text.encode()
    assert [tag for tag, _ in tokens] == list(range(len(tokens)))


@settings(max_examples=1500)
@given(TEXT_PIECES, STOPS)
def test_holds_back_no_more_than_it_must(pieces, stops):
    stream, seen, shown, released = TextStream(stops), b"", "", 0
    for count, piece in enumerate(pieces, 1):
        release = stream.push(None, piece)
        if stream.stopped:
            return
        seen, shown, released = seen + piece, shown + release.text, released + len(release.tokens)
        safe = next(
            (at for at in range(len(seen)) if any(s.encode().startswith(seen[at:]) for s in stops)),
            len(seen),
        )
        assert shown == seen[:safe].decode(errors="ignore")
        ends = [len(b"".join(pieces[:n])) for n in range(1, count + 1)]
        assert released == sum(end <= len(shown.encode()) for end in ends)


@given(split(st.binary(max_size=16)))
def test_broken_utf8_reads_as_in_a_whole_decode(pieces):
    text, tokens, _ = run(pieces)
    assert text == b"".join(pieces).decode(errors="replace")
    assert [piece for _, piece in tokens] == pieces


def test_a_token_without_bytes_is_left_out_and_does_not_part_a_stop():
    assert run([b"x", b"a", b"", b"b"], ["ab"]) == ("x", [(0, b"x")], True)


def test_drops_one_leading_space_when_asked():
    result = run([b"", b"  a", b" b"], drop_leading_space=True)
    assert result == (" a b", [(1, b" a"), (2, b" b")], False)
