"""What a user does on the page."""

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
    button.click()
    expect(button).to_have_attribute("data-outcome", "Copied")
    return clipboard(page)


def copied_request(page, language):
    page.get_by_label("Language").select_option(language)
    return copied(page, page.locator("#copy-request"))
