"""The dashboard and the report, in headless Chromium. With SCREENSHOTS set, it saves pictures in that folder."""

import json
import os
import shutil

from harness import LEVELS, Server, ServeTest, gang, node
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
COLORS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const counts = new Map();
  new Uint32Array(data.buffer).forEach((pixel) => pixel >>> 24 === 255 && counts.set(pixel, (counts.get(pixel) ?? 0) + 1));
  return [...counts.values()].filter((pixels) => pixels > 300).length;
}"""


class BrowserTest(ServeTest):
    def setUp(self):
        super().setUp()
        playwright = self.enterContext(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        self.addCleanup(browser.close)
        self.page = browser.new_page(viewport={"width": 1360, "height": 860})
        expect.set_options(timeout=30_000)
        self.errors, self.fetched = [], []
        self.page.on("pageerror", self.errors.append)
        self.page.on("console", lambda message: "Content Security" in message.text and self.errors.append(message.text))
        self.page.on("request", lambda request: self.fetched.append(request.url))

    def tearDown(self):
        self.assertEqual((self.errors, self.page.evaluate("window.hacked"), self.page.locator("img").count()), ([], None, 0))

    def shoot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{name}.png", full_page=True)

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def colors(self, selector):
        """How many colours cover a fair part of a canvas."""
        return self.page.locator(selector).first.evaluate(COLORS)


class Dashboard(BrowserTest):
    def test_a_busy_cluster_is_shown_live(self):
        queues = """queues.research = { weight = 2, guarantee = { gpu = 768 } }
            queues.language = { parent = "research", weight = 2, guarantee = { gpu = 512 }, lend = true }
            queues.vision = { parent = "research", guarantee = { gpu = 256 }, lend = true }
            queues.serving = { guarantee = { gpu = 256 } }
            actions = ["enqueue", "allocate", "backfill"]"""
        server = self.start(LEVELS + queues)
        server.batch(nodes=[node(ib=ib, rack=f"r{rack}") | {"name": f"{ib}{rack}", "count": 10} for ib in "abcde" for rack in range(6)])
        server.put("nodes", "e2-4", node(ib="e", rack="r2") | {"taints": ["repair:NoSchedule"]})
        within = {"topology": {"required": "ib", "preferred": "rack"}}
        for body in [gang(48, name="pretrain", queue="language", estimate="6h", **within),
                     gang(16, name="diffusion", count=7, queue="vision", estimate="2h", **within),
                     gang(10, name="finetune", count=5, queue="language", estimate="90m", **within),
                     gang(6, 3, name="chat", count=12, queue="serving", estimate="1d"),
                     gang(1, 1, name="notebook", count=45, estimate="8h"),
                     gang(56, name="pretrain-large", queue="language", estimate="2d", **within),
                     gang(4, role={"selector": {"model": "b200"}}, name="eval", queue="vision")]:
            server.batch(gangs=[body])
            server.all("gangs")
        self.page.goto(server.url)
        self.shows("#summary", "300 nodes")
        self.page.get_by_text("pretrain-large").click()
        self.shows("details[open]", "Expected start: in ")
        expect(self.page.locator("details[open] tbody tr")).to_have_count(5)
        expect(self.page.locator("#queues tr", has_text="serving")).to_contain_text("216")
        self.assertLess(self.colors("#map"), 9)
        self.shoot("by-use")
        self.page.get_by_label("by gang").check()
        self.assertGreater(self.colors("#map"), 15)
        self.shoot("dashboard")
        self.page.emulate_media(color_scheme="dark")
        self.page.set_viewport_size({"width": 420, "height": 800})
        self.page.wait_for_function("() => document.documentElement.scrollWidth <= 420")
        self.shoot("narrow")

        server.ok("DELETE", "/v1/gangs/eval")
        expect(self.page.locator("details")).to_have_count(1)
        expect(self.page.locator("details[open] summary")).to_have_count(1)
        self.assertEqual([url for url in self.fetched if not url.startswith(server.url)], [])
        server.kill()
        self.shows("#trouble", "does not answer")

    def test_it_works_by_keyboard_and_shows_names_as_text(self):
        server = self.start(f"topology.levels = ['{HOSTILE}']\n[queues.'{HOSTILE}']", token="s3cret")
        for name in ("a", HOSTILE):
            server.put("nodes", name, node() | {"labels": {HOSTILE: name}})
        server.batch(gangs=[gang(name=HOSTILE, count=3, queue=HOSTILE, role={"name": HOSTILE})])
        self.assertEqual(self.page.goto(server.url).status, 401)
        expect(self.page.locator("#token")).to_be_focused()
        self.page.keyboard.type("s3cret\n")
        self.shows("#queues", HOSTILE)
        press = self.page.keyboard.press
        for key in ["/", "Tab", "Tab", "Tab", "Tab", "ArrowRight", "Enter"]:
            press(key)
        self.shows("#pointed", f"{HOSTILE} · {HOSTILE}={HOSTILE} · 100% of gpu")
        self.shows("#node", f"Gangs: {HOSTILE}-")
        press("PageDown")
        self.shows("#pointed", f"a · {HOSTILE}=a")
        for key in ["Tab", "Tab", "Enter"]:
            press(key)
        self.shows("details[open] tbody", f"{HOSTILE}0 of 1")
        server.put("gangs", "newcomer", gang(gpu=9))
        self.shows("#gangs", "newcomer")
        expect(self.page.locator("details[open] summary")).to_be_focused()
        press("/")
        self.page.keyboard.type("NEWC")
        expect(self.page.locator("details")).to_have_count(1)
        self.shows("#queues", "No queue matches")

    def test_twenty_thousand_nodes_take_no_more_elements_than_a_few(self):
        server = self.start()
        server.batch(nodes=[node(ib=f"i{rack // 25}", rack=f"r{rack}") | {"name": f"n{rack}", "count": 20} for rack in range(1000)])
        server.batch(gangs=[gang(130, name="big", count=90, topology={"required": "ib"}), gang(501, name="huge", count=500, topology={"required": "ib"})])
        self.page.goto(server.url)
        self.shows("#summary", "20,000 nodes · 93,600 of 160,000 gpu")
        self.assertLess(self.page.locator("*").count(), 400)
        self.page.get_by_role("button", name="Next").click()
        self.shows("#gang-pager", "16–30 of 500")
        self.shoot("large")
        self.page.locator("#search").fill("n999-")
        self.shows("#pointed", "20 nodes found")

    def test_a_page_of_another_origin_cannot_submit(self):
        server, other = self.start(), Server()
        self.addCleanup(other.kill)
        self.page.goto(f"{other.url}/healthz")
        send = "([url, body]) => fetch(url, { method: 'POST', mode: 'no-cors', body }).then(() => null)"
        with self.page.expect_response(f"{server.url}/v1/batch") as answer:
            self.page.evaluate(send, [f"{server.url}/v1/batch", json.dumps({"gangs": [gang(name="x")]})])
        self.assertEqual((answer.value.status, server.all("gangs")), (403, []))


class Report(BrowserTest):
    def open(self, *args):
        file = self.directory / "report.html"
        output = self.posse(*args, "--report", str(file)).stdout
        self.page.goto(file.as_uri())
        self.assertEqual(self.fetched, [file.as_uri()])
        return output

    def test_two_policies_stand_side_by_side(self):
        teams = LEVELS + "queues = { a = {}, b = { weight = 2 } }\n"
        gangs = [gang(1 + at * 7 % 5, name=f"job-{at}", queue="ab"[at % 3 > 0], at=at * 240, duration=1800 + at * 977 % 5000,
                      priority=at % 2, topology={"required": "ib"}) for at in range(60)]
        scenario = self.file("day.json", json.dumps({"nodes": [node(ib=ib) | {"name": ib, "count": 10} for ib in "xyz"], "gangs": gangs}))
        configs = [self.file("evicting.toml", teams), self.file("gentle.toml", teams + "actions = ['allocate']")]
        results = json.loads(self.open("simulate", scenario, "--config", configs[0], "--config", configs[1], "--output", "json"))
        alone = json.loads(self.posse("simulate", scenario, "--config", configs[0], "--output", "json").stdout)
        self.assertEqual(results[0]["result"]["events"], alone["events"], "sampling changed the run")
        evictions = sum(of["evictions"] for of in alone["gangs"].values())
        expect(self.page.locator("#summary tr", has_text="Evictions").locator("td")).to_have_text([f"{evictions}", "0", f"−{evictions}"])
        for section, canvases in [("timeline", 2), ("utilisation", 2), ("shares", 4), ("waits", 2)]:
            expect(self.page.locator(f"#{section} canvas")).to_have_count(canvases)
        self.assertGreater(by_gang := self.colors("#timeline canvas"), 20)
        self.shoot("report")
        self.page.locator("#color").select_option(label="by queue")
        self.assertLess(self.colors("#timeline canvas"), by_gang / 2)

    def test_names_are_text(self):
        scenario = {"config": {"topology": {"levels": ["ib"]}, "queues": {HOSTILE: {}}}, "nodes": [node(ib=HOSTILE) | {"name": HOSTILE}],
                    "gangs": [gang(name=f"<!--{HOSTILE}", count=2, queue=HOSTILE)]}
        self.open("simulate", self.file("<b>.json", json.dumps(scenario)))
        self.shows("#title", "<b>.json")
        self.shows("#reasons", f"<!--{HOSTILE}-1")
        self.shows("#shares", HOSTILE)
        self.page.locator("#timeline canvas").hover()
        self.shows("#pointed", f"<!--{HOSTILE}-0 in {HOSTILE}, arrived at 0s: 8 gpu")

    def test_an_empty_scenario_and_a_trace_have_pages(self):
        self.open("simulate", self.file("empty.toml", ""))
        self.shows("#summary", "Gangs finished")
        self.fetched.clear()
        jobs = "".join(f"{at} {at * 10} 0 100 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1\n" for at in range(1, 9))
        self.open("replay", "swf", self.file("log.swf", jobs), "--processors", "8")
        expect(self.page.locator("#summary tr", has_text="Gangs finished")).to_contain_text("8")
