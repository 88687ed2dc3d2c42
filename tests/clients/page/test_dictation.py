"""Dictation, through the browser's own recorder, the real server and a real Whisper."""

import base64
import re

import pytest
from playwright.sync_api import expect

from tests.clients.conftest import BROWSERS, QUIET_FIREFOX, launched
from tests.clients.page.using import (
    ask,
    expect_titles,
    expect_turns,
    give_key,
    manage,
    message_box,
    new_chat,
    open_tab,
    press,
    watched_context,
)
from tests.clients.speech import recorded_samples, wav_of

OPENING = "good morning.*thank you for calling"
LOCAL_NAME = "mill.test"
"""Both browsers are told that it is this machine, and neither trusts it as they do localhost."""
# Firefox's fake microphone plays only a tone, so there the recording comes from Web Audio.
PLAYED_MICROPHONE = """
    navigator.mediaDevices.getUserMedia = async () => {
        const context = new AudioContext();
        const bytes = Uint8Array.from(atob("%s"), (letter) => letter.charCodeAt(0));
        const buffer = await context.decodeAudioData(bytes.buffer);
        const source = new AudioBufferSourceNode(context, { buffer });
        const { stream } = source.connect(context.createMediaStreamDestination());
        await context.resume();
        source.start();
        return stream;
    };
"""
MUTING = """
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        const stream = await open(wanted);
        window.tracks = stream.getTracks();
        tracks[0].enabled = false;
        return stream;
    };
"""
# `tracks` are all that the page has been given. A test may put a promise in either gate.
WATCHING = """
    window.tracks = [];
    window.gates = {};
    window.uploads = 0;
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        await gates.microphone;
        const stream = await open(wanted);
        tracks.push(...stream.getTracks());
        return stream;
    };
    const realFetch = fetch;
    window.fetch = async (path, options) => {
        if (path === "v1/audio/transcriptions") await (uploads++, gates.upload);
        return realFetch(path, options);
    };
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    file = tmp_path_factory.mktemp("microphone") / "speech.wav"
    file.write_bytes(wav_of(recorded_samples()))
    return file


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, tmp_path_factory, recording):
    arguments = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={recording}",
        "--deny-permission-prompts",
        f"--host-resolver-rules=MAP {LOCAL_NAME} 127.0.0.1",
    ]
    preferences = QUIET_FIREFOX | {
        "media.navigator.streams.fake": True,
        "media.navigator.permission.disabled": True,
        "network.dns.localDomains": LOCAL_NAME,
    }
    options = {"chromium": {"args": arguments}, "firefox": {"firefox_user_prefs": preferences}}
    with launched(request.param, tmp_path_factory.mktemp("home"), **options[request.param]) as own:
        yield own


def is_chromium(context):
    return context.browser.browser_type.name == "chromium"


def add_script(context, script):
    """Not to the blank page that a tab begins with, which has no microphone."""
    context.add_init_script(f"if (navigator.mediaDevices) {{ {script} }}")


def connect_microphone(context, recording):
    played = PLAYED_MICROPHONE % base64.b64encode(recording.read_bytes()).decode()
    if is_chromium(context):
        context.grant_permissions(["microphone"])
    add_script(context, WATCHING if is_chromium(context) else played + WATCHING)
    return context


@pytest.fixture
def listening(context, recording):
    return connect_microphone(context, recording)


@pytest.fixture
def page(listening, audio_server):
    return open_tab(listening, audio_server.url)


def state(page):
    return page.get_by_role("group", name="Dictation").get_by_role("status")


def hear(page, seconds=4):
    """The recording's first sentence is over by then."""
    expect(state(page)).to_have_text("Recording")
    expect(page.get_by_role("timer")).to_have_text(re.compile(rf"0:(0[{seconds}-9]|[1-5]\d)"))


def speak(page, seconds=4):
    press(page, "Dictate")
    hear(page, seconds)


def shut_gate(page, name):
    page.evaluate(
        "(name) => { gates[name] = new Promise((open) => (window.openGate = open)) }", name
    )
    return lambda: page.evaluate("openGate()")


def expect_dictated(page, before="", after=""):
    whole = rf"^{re.escape(before)}{OPENING}.*{re.escape(after)}$"
    expect(message_box(page)).to_have_value(re.compile(whole, re.I))


def expect_released(page):
    page.wait_for_function("() => tracks.length && tracks.every((t) => t.readyState === 'ended')")


def test_speech_goes_in_at_the_cursor_unsent_and_can_be_undone(page):
    message_box(page).fill("Before after.")
    message_box(page).evaluate("(box) => box.setSelectionRange(0, 6)")
    page.get_by_role("button", name="Dictate").press("Enter")
    page.wait_for_function("() => document.querySelector('meter').value > 0.3")
    hear(page)
    message_box(page).press("Enter")
    expect_dictated(page, "Before ", " after.")
    expect_released(page)
    expect_turns(page)
    expect(page.locator("#announcement")).to_contain_text("Added to the message")
    dictated = message_box(page).input_value()
    page.keyboard.press("Control+z")
    expect(message_box(page)).to_have_value("Before after.")
    page.keyboard.press("Control+Shift+z")
    expect(message_box(page)).to_have_value(dictated)
    page.reload()
    expect(message_box(page)).to_have_value(dictated)


def test_what_is_typed_meanwhile_stays_and_is_not_sent_without_the_rest(page):
    arrive = shut_gate(page, "upload")
    speak(page)
    page.keyboard.press("Escape")
    expect(state(page)).to_have_text("Transcribing…")
    expect_released(page)
    message_box(page).fill("Typed.")
    page.keyboard.press("Enter")
    arrive()
    expect_dictated(page, "Typed. ")
    expect_turns(page)


def test_leaving_a_conversation_ends_the_recording_and_the_text_goes_to_its_draft(page):
    ask(page, "One?")
    arrive = shut_gate(page, "upload")
    speak(page)
    new_chat(page)
    expect(state(page)).to_have_text("Transcribing for “One?”…")
    expect_released(page)
    arrive()
    expect(page.locator("#announcement")).to_contain_text("Added to the draft of “One?”")
    expect(message_box(page)).to_have_value("")
    page.get_by_role("link", name="One?").click()
    expect_dictated(page)


def test_cancelling_at_any_stage_releases_the_microphone_and_adds_nothing(page):
    allow = shut_gate(page, "microphone")
    press(page, "Dictate")
    expect(state(page)).to_have_text("Waiting for the microphone…")
    press(page, "Cancel")
    allow()
    expect_released(page)
    speak(page, 1)
    press(page, "Cancel")
    expect_released(page)
    expect(message_box(page)).to_be_focused()
    assert page.evaluate("uploads") == 0
    arrive = shut_gate(page, "upload")
    speak(page)
    press(page, "Stop recording")
    expect(state(page)).to_have_text("Transcribing…")
    press(page, "Cancel")
    arrive()
    speak(page)
    press(page, "Stop recording")
    expect_dictated(page)
    expect(message_box(page)).to_be_focused()
    assert message_box(page).input_value().lower().count("good morning") == 1


def test_deleting_a_conversation_ends_its_recording(page):
    ask(page, "One?")
    speak(page, 1)
    manage(page, "One?")
    press(page, "Delete…")
    press(page, "Delete for good")
    expect_released(page)
    expect_titles(page)
    assert page.evaluate("uploads") == 0


def test_a_recording_outlasts_a_server_that_is_down_lacks_whisper_or_wants_a_key(
    listening, serve, audio_models, converted
):
    with serve(models=audio_models, cache_dir=converted) as server:
        page, port = open_tab(listening, server.url), server.url.rpartition(":")[2]
        speak(page)
    press(page, "Stop recording")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(state(page)).to_have_text("The recording is kept.")
    expect(page.get_by_role("button", name="Dictate")).to_be_disabled()
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    with serve(port=port):
        press(page, "Transcribe again")
        expect(page.get_by_role("alert")).to_contain_text("tokenmill pull openai/whisper-small")
    with serve(port=port, key="right", models=audio_models, cache_dir=converted):
        press(page, "Transcribe again")
        give_key(page, "right")
        expect_dictated(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert page.evaluate("tracks.length") == 1


def test_a_muted_microphone_is_said_to_be_silent(context, audio_server):
    """With each browser's own fake device."""
    if is_chromium(context):
        context.grant_permissions(["microphone"])
    add_script(context, MUTING)
    page = open_tab(context, audio_server.url)
    speak(page, 2)
    press(page, "Stop recording")
    expect(page.get_by_role("alert")).to_contain_text("No speech was heard")
    expect(message_box(page)).to_have_value("")
    expect_released(page)


def test_a_microphone_that_goes_away_leaves_what_was_said(page):
    speak(page)
    page.evaluate("tracks[0].stop()")
    expect_dictated(page)


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ("NotAllowedError", "The microphone is blocked"),
        ("NotFoundError", "No microphone was found"),
        ("NotReadableError", "Another program may be using it"),
    ],
)
def test_a_microphone_that_cannot_be_had_is_explained(context, audio_server, refusal, words):
    page = open_tab(context, audio_server.url)
    if not (is_chromium(context) and refusal == "NotAllowedError"):  # That one is its own.
        page.evaluate(
            """(name) => {
                const error = new DOMException("", name);
                navigator.mediaDevices.getUserMedia = () => Promise.reject(error);
            }""",
            refusal,
        )
    press(page, "Dictate")
    expect(page.get_by_role("alert")).to_contain_text(words)
    expect(state(page)).to_have_text("")


def test_an_insecure_origin_is_explained(browser, serve):
    with serve(allowed_hosts=[LOCAL_NAME]) as server, browser.new_context() as context:
        page = open_tab(context, server.url.replace("127.0.0.1", LOCAL_NAME))
        press(page, "Dictate")
        expect(page.get_by_role("alert")).to_contain_text("on HTTPS or on localhost")


def test_without_whisper_the_remedy_comes_before_anything_is_said(listening, server):
    page = open_tab(listening, server.url)
    press(page, "Dictate")
    expect(page.get_by_role("alert")).to_contain_text("tokenmill pull openai/whisper-small")
    assert page.evaluate("tracks.length") == 0


def test_on_a_phone_it_fits_and_ends_when_a_panel_covers_it(browser, recording, audio_server):
    screen = {"viewport": {"width": 320, "height": 568}, "has_touch": True}
    with watched_context(browser, **screen) as context:
        page = open_tab(connect_microphone(context, recording), audio_server.url)
        speak(page)
        for name in ("Stop recording", "Cancel", "Send"):
            expect(page.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1)
        press(page, "Settings")
        expect_released(page)
        expect_dictated(page)


def test_audio_models_are_not_offered_for_chat_before_their_first_use(
    context, serve, audio_models, converted
):
    with serve(models=audio_models, cache_dir=converted) as server:
        page = open_tab(context, server.url)
        expect(page.locator("#model option")).to_have_text(["chat"])
        assert {model.state for model in server.models().values()} == {"unloaded"}
