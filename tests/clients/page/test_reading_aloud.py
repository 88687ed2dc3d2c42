"""Read aloud, with a real voice. A real Whisper listens to what the page plays."""

import struct

import pytest
from playwright.sync_api import expect

from tests.clients.page.using import ask, give_key, new_chat, open_tab, press, reply, say
from tests.clients.speech import RATE, assert_says, wav_of

SPEECH = " ".join(f"The miller carried sack {number} up the stairs." for number in range(120))
# `inputs` are the texts that were sent, and `played` the parts that were given to the speakers.
WATCHING = """
    window.inputs = [];
    window.played = [];
    const realFetch = fetch;
    window.fetch = (path, options) => {
        if (path !== "v1/audio/speech") return realFetch(path, options);
        inputs.push(JSON.parse(options.body).input);
        return window.standIn?.() ?? realFetch(path, options);
    };
    const { start } = AudioBufferSourceNode.prototype;
    AudioBufferSourceNode.prototype.start = function (at) {
        played.push({ at, samples: this.buffer.getChannelData(0).slice(), context: this.context });
        start.call(this, at);
    };
"""


@pytest.fixture
def page(context, audio_server):
    context.add_init_script(WATCHING)
    return open_tab(context, audio_server.url)


def read_button(within):
    return within.get_by_role("button", name="Read aloud")


def long_reply(page):
    """By an edit, which is quicker than having it written."""
    press(ask(page, "Two?"), "Edit")
    page.get_by_label("Edited text").fill(SPEECH)
    press(page, "Save")
    expect(page.locator(".assistant .body")).to_have_text(SPEECH)
    return page.locator(".assistant").first


def start_reading(page, answer):
    page.evaluate("played.length = 0")
    read_button(answer).press("Enter")
    page.wait_for_function("() => played[0]?.context.currentTime > played[0]?.at", timeout=120_000)


def expect_silence(page):
    page.wait_for_function("() => played.every(({ context }) => context.state === 'closed')")
    expect(page.get_by_role("button", name="Stop reading")).to_have_count(0)
    expect(page.get_by_role("alert")).to_have_count(0)


def played_samples(page):
    return page.evaluate("played.flatMap(({ samples }) => [...samples].map((s) => s * 2 ** 15))")


def from_prose(page, name, text):
    call = "async ([name, text]) => (await import('./static/prose.js'))[name](text)"
    return page.evaluate(call, [name, text])


def test_the_prose_is_heard_to_its_end_without_marks_code_or_reasoning(page, audio_server):
    answer = ask(page, "Recipe!")
    expect(answer).to_contain_text("A secret.")
    start_reading(page, answer)
    expect(read_button(answer)).to_be_focused()
    expect_silence(page)
    assert page.evaluate("inputs") == ["Bread\n\nTake warm water.\n\nThen wait."]
    samples = played_samples(page)
    sound = wav_of(struct.pack(f"<{len(samples)}h", *map(round, samples)))
    heard = audio_server.client.audio.transcriptions.create(model="ears", file=sound, language="en")
    assert_says(heard.text, "Bread. Take warm water. Then wait.")


def test_a_long_reply_begins_before_the_rest_is_asked_for_and_stops(page, audio_server):
    answer = long_reply(page)
    start_reading(page, answer)
    expect(answer.get_by_text("preparing the voice…")).to_be_hidden()
    press(answer, "Stop reading")
    expect_silence(page)
    sent = " ".join(page.evaluate("inputs"))
    assert SPEECH.startswith(sent)
    assert len(sent) < 1024 < 4096 < len(SPEECH)


def test_a_long_reply_is_played_whole_in_order_however_its_bytes_are_cut(page):
    """A stand-in answers each piece with a moment of sound, in parts that split a sample."""
    page.evaluate("""() => {
        window.standIn = async () => {
            const bytes = new Uint8Array(new Int16Array(2400).fill(-300 * inputs.length).buffer);
            const parts = [bytes.slice(0, 1), bytes.slice(1, 1001), bytes.slice(1001)];
            const pull = (body) => (parts.length ? body.enqueue(parts.shift()) : body.close());
            return new Response(new ReadableStream({ pull }));
        };
    }""")
    start_reading(page, long_reply(page))
    expect_silence(page)
    inputs = page.evaluate("inputs")
    assert " ".join(inputs) == SPEECH
    assert all(piece.endswith("stairs.") for piece in inputs)
    assert played_samples(page) == [-300 * (n + 1) for n in range(len(inputs)) for _ in range(2400)]
    spans = page.evaluate("played.map(({ at, samples }) => [at, samples.length])")
    edges = [round(at * RATE) + part for at, length in spans for part in (0, length)]
    assert edges == sorted(edges)


def test_it_stops_at_escape_and_when_what_is_shown_changes(page):
    answer = long_reply(page)
    for interrupt in (
        lambda: page.keyboard.press("Escape"),
        lambda: (press(answer, "Edit"), press(answer, "Cancel")),
        lambda: (say(page, "One?"), expect(page.locator(".assistant")).to_have_count(2)),
        lambda: new_chat(page),
    ):
        start_reading(page, answer)
        interrupt()
        # The reply would take minutes to end by itself.
        expect_silence(page)


def test_one_reply_is_read_at_a_time(page):
    first, second = long_reply(page), ask(page, "One?")
    start_reading(page, first)
    press(second, "Read aloud")
    page.wait_for_function("() => played[0].context.state === 'closed'")
    expect_silence(page)
    assert page.evaluate("inputs.at(-1)") == "First."


def test_it_is_offered_only_for_a_finished_reply_with_prose(page):
    expect(read_button(ask(page, "Code!"))).to_have_count(0)
    say(page, "Endless!")
    expect(page.locator(".assistant").last).to_contain_text("mill mill")
    expect(read_button(page)).to_have_count(0)
    press(page, "Stop")
    expect(read_button(reply(page))).to_be_visible()


def test_without_a_voice_the_remedy_is_shown(context, server):
    page = open_tab(context, server.url)
    press(ask(page, "One?"), "Read aloud")
    expect(page.get_by_role("alert")).to_contain_text("tokenmill pull rhasspy/piper-voices")


def test_it_sends_the_key_and_says_when_the_server_is_gone(context, serve, audio_models, converted):
    context.add_init_script(WATCHING)
    with serve(key="right", models=audio_models, cache_dir=converted) as server:
        page = context.new_page()
        page.goto(server.url)
        give_key(page, "right")
        expect(page.locator("#model option")).to_have_text(["chat"])
        answer = ask(page, "One?")
        start_reading(page, answer)
        expect_silence(page)
    press(answer, "Read aloud")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(read_button(answer)).to_be_visible()


def test_marks_are_not_said(page):
    for markdown, said in {
        "## A *b* ~~c~~ `d_e`\n\n---\n\n> f\ng": "A b c d e\n\nf g",
        "3. One\n4. Two\n   - [x] Inner": "3. One\n\n4. Two\n\nInner",
        "| A | B |\n| - | - |\n| 1 | 2<br>3 |": "A, B\n\n1, 2 3",
        "[A](https://a.test/b), ![cat](https://a.test/c), https://a.test/d?e": "A, cat, a.test",
        "__Bold__ and **unclosed": "Bold and unclosed",
        "Title\n=====": "Title",
        r"$x + 1$ and \(y\) cost $5 or $6, 2 * 3": "x + 1 and y cost $5 or $6, 2 * 3",
        "Run:\n\n    indented\n\n$$\nx\n$$\n\n```\nunclosed": "Run:",
    }.items():
        assert from_prose(page, "proseOf", markdown) == said


def test_text_without_sentences_or_spaces_is_cut_to_fit(page):
    for text, between in [("mill " * 1999 + "mill", " "), ("水𠮷" * 3000, "")]:
        pieces = from_prose(page, "piecesOf", text)
        assert between.join(pieces) == text
        assert max(map(len, pieces)) <= 501
