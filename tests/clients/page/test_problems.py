"""A red banner goes when its cause does."""

from playwright.sync_api import expect

from tests.clients.page.using import ask, open_tab, pick, press, reply, say


def expect_alert(page, words):
    expect(page.get_by_role("alert")).to_contain_text(words)


def expect_no_alert(page):
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_refusal_to_send_ends_with_its_reason(page, tmp_path):
    page.get_by_label("Temperature").fill("3")
    say(page, "Endless!")
    expect_alert(page, "Temperature")
    page.get_by_label("Temperature").clear()
    expect_no_alert(page)
    press(page, "Send")
    say(page, "Next")
    expect_alert(page, "still being written")
    press(page, "Stop")
    expect_no_alert(page)
    page.get_by_label("Reply format").select_option("Regex")
    press(page, "Send")
    expect_alert(page, "regular expression is empty")
    press(page, "Turn the format off")
    expect_no_alert(page)
    (tmp_path / "a.svg").write_text("")
    page.locator("#files").set_input_files(tmp_path / "a.svg")
    expect_alert(page, "a.svg is empty")
    press(page, "Dismiss the problem")
    expect_no_alert(page)


def test_a_failed_reply_is_red_only_until_the_conversation_goes_on(page):
    page.get_by_label("Reply format").select_option("Regex")
    page.get_by_label("Regular expression").fill("(")
    ask(page, "One?")
    expect(page.get_by_role("alert")).to_have_count(1)
    words = page.get_by_role("alert").inner_text()
    press(page, "Turn the format off")
    ask(page, "Two?")
    expect_no_alert(page)
    expect(page.locator(".assistant").first).to_contain_text(words)


def test_what_a_stopped_server_caused_ends_when_it_is_back(context, serve):
    with serve() as server:
        page = open_tab(context, server.url)
        ask(page, "One?")
    ask(page, "Two?")
    pick(page, "other")
    expect(page.get_by_role("alert")).to_contain_text(["does not answer"] * 2)
    press(page, "Tokens")
    expect(page.locator("#tokens-problem")).to_contain_text("does not answer")
    with serve(port=server.url.rpartition(":")[2]):
        expect(page.locator("#count")).to_contain_text("tokens")
        expect_no_alert(page)
        press(page, "Tokens")
        expect(reply(page)).to_contain_text("The server did not answer.")
        expect_no_alert(page)
