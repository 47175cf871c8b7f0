"""Headless Chromium for the tests of any suite. With SCREENSHOTS set, they save pictures in that folder."""

import os
import shutil
import unittest

from playwright.sync_api import expect, sync_playwright

HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WIDE, NARROW = {"width": 1360, "height": 860}, {"width": 400, "height": 800}
# How many colours cover over so many pixels of a canvas.
COLORS = """(canvas, least) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const counts = new Map();
  new Uint32Array(data.buffer).forEach((pixel) => pixel >>> 24 === 255 && counts.set(pixel, (counts.get(pixel) ?? 0) + 1));
  return [...counts.values()].filter((pixels) => pixels > least).length;
}"""


class BrowserTest(unittest.TestCase):
    """Each test fails if a script threw, if the page's policy refused something, if a name was run as markup, or if a figure is missing."""

    def setUp(self):
        super().setUp()
        playwright = self.enterContext(sync_playwright())
        self.browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        self.addCleanup(self.browser.close)
        expect.set_options(timeout=int(os.environ.get("PATIENCE_MS", "30000")))
        self.errors, self.fetched = [], []
        self.new_page(viewport=WIDE)

    def new_page(self, **options):
        self.page = self.browser.new_page(**options)
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("console", lambda message: "Content Security" in message.text and self.errors.append(message.text))
        self.page.on("request", lambda request: self.fetched.append(request.url))

    def tearDown(self):
        self.assertEqual((self.errors, self.page.evaluate("window.hacked"), self.page.locator("img").count()), ([], None, 0))
        self.assertNotRegex(self.page.inner_text("body"), r"NaN|undefined|Infinity|\bnull\b|\[object")
        super().tearDown()

    def shoot(self, name, full_page=True):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{name}.png", full_page=full_page)

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def colors(self, selector):
        """How many colours cover a fair part of a canvas."""
        return self.page.locator(selector).first.evaluate(COLORS, 300)
