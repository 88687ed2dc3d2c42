"""Attached, pasted and dropped images."""

import base64
import io
import json
import random

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    copied_request,
    message_box,
    open_tab,
    pick,
    press,
    reply,
    say,
)
from tests.clients.test_snippets import output_of


def noise(path, size, **options):
    pixels = random.Random(0).randbytes(3 * size[0] * size[1])
    Image.frombytes("RGB", size, pixels).save(path, **options)
    return path


def images_in(request):
    parts = request["messages"][-1]["content"]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [base64.b64decode(url.partition(",")[2]) for url in urls]


@pytest.fixture
def page(page):
    pick(page, "sees")
    expect(page.locator("#model-state")).to_contain_text("sees images")
    return page


def test_an_attached_image_survives_reloads_and_is_sent_as_it_is(page, received, tmp_path):
    kept, removed = (noise(tmp_path / name, (300, 200)) for name in ("kept.png", "removed.png"))
    with page.expect_file_chooser() as chooser:
        press(page, "Attach a file")
    chooser.value.set_files([kept, removed])
    press(page, "Remove removed.png")
    page.reload()
    expect(page.locator("#attached img")).to_have_count(1)
    expect(ask(page, "What is it?")).to_contain_text("Seen.")
    sent = received()
    assert images_in(sent) == [kept.read_bytes()]
    page.reload()
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 300)
    press(reply(page), "Request")
    assert json.loads(copied_request(page, "JSON")) == sent
    (tmp_path / "request.sh").write_text(copied_request(page, "curl"))
    assert "[DONE]" in output_of("sh", tmp_path / "request.sh")


@pytest.mark.parametrize("place", ["#question", "#welcome p"])
def test_an_image_is_pasted(page, browser, received, place):
    page.locator(place).click()
    image = page.evaluate_handle("""() => {
        const canvas = new OffscreenCanvas(70, 50);
        canvas.getContext("2d").fillRect(0, 0, 9, 9);
        return canvas.convertToBlob();
    }""")
    if browser.browser_type.name == "chromium":
        image.evaluate("(png) => navigator.clipboard.write([new ClipboardItem({[png.type]: png})])")
        page.keyboard.press("ControlOrMeta+v")
    else:  # Without a screen, Firefox's clipboard holds no images.
        image.evaluate("""(png) => {
            const clipboardData = { types: ["Files"], files: [new File([png], "a.png", png)] };
            const paste = new Event("paste", { bubbles: true });
            document.activeElement.dispatchEvent(Object.assign(paste, { clipboardData }));
        }""")
    expect(page.locator("#attached img")).to_have_count(1)
    press(page, "Send")
    expect(reply(page)).to_contain_text("Seen.")
    assert [Image.open(io.BytesIO(file)).size for file in images_in(received())] == [(70, 50)]


def test_an_image_is_dropped_on_the_page(page, tmp_path):
    page.evaluate(
        """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(bytes)], "a.png"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        list(noise(tmp_path / "a.png", (8, 8)).read_bytes()),
    )
    expect(page.locator("#attached img")).to_have_attribute("alt", "a.png")


def test_photos_are_scaled_down_upright_and_more_fit_than_local_storage_holds(
    page, received, tmp_path
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = noise(tmp_path / "photo.jpg", (2400, 1800), quality=98, exif=exif)
    assert 3 * photo.stat().st_size > 16 * 2**20
    page.locator("#files").set_input_files([photo] * 3)
    expect(ask(page, "And these?")).to_contain_text("Seen.")
    files = images_in(received())
    assert [Image.open(io.BytesIO(file)).size for file in files] == [(1536, 2048)] * 3
    page.reload()
    expect(page.locator(".user img")).to_have_count(3)
    expect(page.locator(".user small")).to_contain_text(["scaled down to 1536"] * 3)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_old_photos_give_way_when_the_request_is_full(context, serve, received, tmp_path):
    def sent_images():
        contents = [own["content"] for own in received()["messages"] if own["role"] == "user"]
        return [parts[0]["type"] == "image_url" for parts in contents if isinstance(parts, list)]

    photo = noise(tmp_path / "photo.png", (160, 160))
    with serve(max_body_size="600KB") as server:
        page = open_tab(context, server.url)
        pick(page, "sees")
        for _ in range(6):
            page.locator("#files").set_input_files(photo)
            answer = ask(page, "And this?")
            expect(answer.locator(".body")).to_have_text("Seen.")
        expect(answer).to_contain_text("no room in the request for 2 old images")
        assert sent_images() == [False] * 2 + [True] * 4
        page.locator("#files").set_input_files(photo)
        ask(page, "The same ones are left out, so that the cached prompt holds.")
        assert sent_images() == [False] * 2 + [True] * 5
        expect(ask(page, "No photo.").locator(".body")).to_have_text("Seen.")
        page.reload()
        expect(page.locator(".user img")).to_have_count(7)
        press(reply(page), "Request")
        assert json.loads(copied_request(page, "JSON")) == received()
        press(page, "Close")
        page.locator("#files").set_input_files(noise(tmp_path / "large.png", (900, 900)))
        expect(ask(page, "And a large one?").locator(".body")).to_have_text("Seen.")
        assert len(images_in(received())[0]) < 150_000


def test_what_cannot_be_seen_is_refused_and_the_draft_stays(page, tmp_path):
    (tmp_path / "broken.png").write_text("No image.")
    files = [tmp_path / "broken.png", noise(tmp_path / "a.png", (64, 64))]
    page.locator("#files").set_input_files(files)
    expect(page.get_by_role("alert")).to_contain_text("broken.png is not an image")
    pick(page, "chat")
    say(page, "What is it?")
    expect(page.get_by_role("alert")).to_contain_text("chat cannot see images")
    expect(message_box(page)).to_have_value("What is it?")
    expect(page.locator("#attached img")).to_have_count(1)


def test_a_model_that_cannot_see_says_that_it_missed_earlier_images(page, tmp_path):
    page.locator("#files").set_input_files(noise(tmp_path / "a.png", (64, 64)))
    ask(page, "What is it?")
    pick(page, "chat")
    expect(ask(page, "One?")).to_contain_text("ignored: earlier images")


def test_a_reply_says_that_its_image_was_scaled_down(page, tmp_path):
    Image.new("L", (5000, 4000)).save(tmp_path / "a.png")
    page.locator("#files").set_input_files(tmp_path / "a.png")
    expect(ask(page, "What is it?")).to_contain_text("1 image scaled down")
