"""The search shows what it found, and leads there."""

from playwright.sync_api import expect

from tests.clients.page.using import ask, message_box, new_chat, press, reply, rewrite

MARKED = """() => [...CSS.highlights.get("match") ?? []].map((range) => {
    const box = document.getElementById("messages").getBoundingClientRect();
    const { top, bottom } = range.getBoundingClientRect();
    return `${range}${top >= box.top && bottom <= box.bottom ? "" : " (out of sight)"}`;
}).join()"""


def search(page, text):
    page.get_by_label("Search the conversations").fill(text)


def expect_marked(page, text):
    page.wait_for_function(f"(text) => ({MARKED})() === text", arg=text)


def test_a_match_is_shown_and_opens_the_version_that_has_it(page):
    filler = "\n\nFiller." * 60
    answer = rewrite(page, ask(page, "One?"), f"{filler} The old Wheel (a+b) turns.{filler}")
    rewrite(page, answer, "Newer.")
    new_chat(page)
    page.reload()
    search(page, "wheel (A+B")
    expect(page.locator(".match")).to_contain_text("The old Wheel (a+b) turns.")
    expect(page.locator(".match mark")).to_have_text("Wheel (a+b")
    page.keyboard.press("Enter")
    expect(reply(page).locator(".versions")).to_contain_text("2/3")
    expect_marked(page, "Wheel (a+b")
    search(page, "")
    expect_marked(page, "")


def test_each_of_many_matches_can_be_opened(page):
    answer = ask(page, "One?")
    for number in range(5):
        answer = rewrite(page, answer, f"Sack {number}")
    search(page, "sack")
    expect(page.locator(".match")).to_have_text(["Sack 4", "Sack 0", "Sack 1"])
    press(page, "2 more")
    press(page, "Sack 3")
    expect(reply(page).locator(".body")).to_have_text("Sack 3")


def test_a_match_in_reasoning_markup_code_or_a_draft_is_uncovered(page):
    ask(page, "Think!")
    ask(page, "Markdown!")
    message_box(page).fill("Half a thought")
    for text in ("me see", "x = 1", "**Bold"):
        search(page, text)
        expect(page.locator(".match mark")).to_have_text(text)
        page.locator(".match").click()
        expect_marked(page, text)
    expect(page.locator(".assistant .thoughts").first).to_be_visible()
    search(page, "thought")
    expect(page.locator(".match")).to_have_text("Half a thought")
    expect(reply(page).get_by_role("button", name="Raw")).to_have_attribute("aria-pressed", "true")
