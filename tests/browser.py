"""A person at the page: real mouse and keys in Chromium."""

import shutil

from playwright.sync_api import expect

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP = {"width": 1366, "height": 768}


class Tab:
    """Places are in the open image's pixels."""

    def __init__(self, context, url):
        self.page, self.answers, self.errors = context.new_page(), [], []
        self.page.on("dialog", lambda dialog: dialog.accept(self.answers.pop(0)) if self.answers else dialog.accept())
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("request", lambda request: request.url.startswith(url) or self.errors.append(request.url))
        self.page.goto(url)

    def __call__(self, selector):
        return self.page.locator(selector)

    def shows(self, name):
        expect(self("#name")).to_have_text(name)
        expect(self("#picture")).to_be_visible()
        self.page.evaluate("document.querySelector('#picture').decode()")

    def open(self, name):
        self("#images").get_by_title(name, exact=True).click()
        self.shows(name)

    def at(self, x, y):
        place = self("#picture").bounding_box()
        scale = place["width"] / self.page.evaluate("parseFloat(document.querySelector('#picture').style.width)")
        return place["x"] + x * scale, place["y"] + y * scale

    def click(self, x, y, button="left"):
        self.page.mouse.click(*self.at(x, y), button=button)

    def drag(self, x, y, to_x, to_y, key=None):
        start, end = self.at(x, y), self.at(to_x, to_y)
        self.page.mouse.move(*start)
        if key:
            self.page.keyboard.down(key)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()
        if key:
            self.page.keyboard.up(key)

    def press(self, key):
        self.page.keyboard.press(key)

    def new_class(self, name):
        self("#new-class").fill(name)
        self("#new-class").press("Enter")
        expect(self("#classes .current span")).to_have_text(name)

    def has(self, count, kind="confirmed"):
        expect(self(f"#boxes .{kind}")).to_have_count(count)
        expect(self("#saved")).not_to_have_text("Saving…")

    def download(self, kind, folder, scope="finished"):
        self("#scope").select_option(scope)
        with self.page.expect_download(timeout=120_000) as download:
            self(f"#exports [value={kind}]").click()
        download.value.save_as(file := folder / download.value.suggested_filename)
        return file
