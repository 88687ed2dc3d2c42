"""What a user does on the page."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=60_000)
HOSTILE = """<img src=x onerror="document.title='x'"> it's [a](javascript:alert(1)) $(exit 1)"""


@contextmanager
def watched_context(browser, **options):
    """Fails if a script throws, or a page asks any host but this machine."""
    faults = []

    def note_request(sent):
        if not sent.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            faults.append(sent.url)

    with browser.new_context(**{"viewport": {"width": 1280, "height": 720}} | options) as context:
        context.on("page", lambda page: page.on("pageerror", lambda error: faults.append(error)))
        context.on("request", note_request)
        yield context
    assert not faults, faults


def hold_replies(page):
    """In place of the server's streams. Gives a function that sends a chunk, or any line."""
    page.evaluate("""() => {
        const realFetch = fetch;
        window.fetch = async (path, options) => {
            if (path !== "v1/chat/completions") return realFetch(path, options);
            const { readable, writable } = new TextEncoderStream();
            const writer = writable.getWriter();
            options.signal.onabort = () => writer.abort();
            window.sendLine = (line) => void writer.write(`${line}\\n\\n`).catch(() => {});
            return new Response(readable);
        };
    }""")

    def emit(content=None, *, line=None, **parts):
        chunk = {"choices": [{"delta": {"content": content} if content else {}}], **parts}
        page.wait_for_function("() => Boolean(window.sendLine)")
        page.evaluate("(line) => sendLine(line)", line or f"data: {json.dumps(chunk)}")

    return emit


def open_tab(context, url):
    page = context.new_page()
    page.goto(url)
    expect(page.locator("#model option")).not_to_have_count(0)
    return page


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def message_box(page):
    return page.get_by_label("Message", exact=True)


def pick(page, model):
    page.get_by_label("Model", exact=True).select_option(model)


def say(page, text):
    message_box(page).fill(text)
    page.keyboard.press("Control+Enter")


def reply(page):
    """The last one, once it has ended."""
    expect(page.locator(".assistant").last).to_have_attribute("aria-busy", "false")
    return page.locator(".assistant").last


def ask(page, text):
    before = page.locator(".assistant").count()
    say(page, text)
    expect(page.locator(".assistant")).to_have_count(before + 1)
    return reply(page)


def rewrite(page, answer, text):
    """Gives the last reply any text, which is quicker than having it written."""
    press(answer, "Edit")
    page.get_by_label("Edited text").fill(text)
    press(page, "Save")
    expect(page.get_by_label("Edited text")).to_have_count(0)
    return reply(page)


def expect_turns(page, *texts):
    expect(page.locator("article .body")).to_have_text(list(texts))


def expect_titles(page, *titles):
    expect(page.locator("#chat-list a span")).to_have_text(list(titles))


def new_chat(page):
    press(page, "New chat")
    expect(page.locator("#welcome")).to_be_visible()


def manage(page, title):
    press(page, f"Rename, export or delete {title}")


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def clipboard(page):
    """By pasting it, which needs no permission in any browser."""
    page.evaluate("""() => {
        const box = Object.assign(document.createElement("textarea"), { id: "pasted" });
        (document.querySelector("dialog[open]") ?? document.body).append(box);
    }""")
    box = page.locator("#pasted")
    box.press("ControlOrMeta+v")
    expect(box).not_to_have_value("")
    return box.evaluate("(box) => (box.remove(), box.value)")


def copied(page, button):
    button.evaluate("(node) => delete node.dataset.outcome")  # That of an earlier press.
    button.click()
    expect(button).to_have_attribute("data-outcome", "Copied")
    return clipboard(page)


def copied_request(page, language):
    page.get_by_label("Language").select_option(language)
    return copied(page, page.locator("#copy-request"))
