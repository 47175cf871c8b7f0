"""The dashboard, in headless Chromium."""

import json
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import HOST, LEVELS, ROOT, Server, ServeTest, gang, node
from playwright.sync_api import expect

sys.path.append(str(Path(__file__).parents[1] / "browser"))
from chromium import HOSTILE, NARROW, WIDE, BrowserTest

HOUR = 3600
WITHIN = {"topology": {"required": "ib", "preferred": "rack"}}
# The colour at a height of the map's only node, from 0 at its bottom to 1.
COLOR_AT = """(canvas, height) => [...canvas.getContext("2d").getImageData(8, 26 * (1 - height), 1, 1).data].join()"""
SWATCH = """(swatch) => getComputedStyle(swatch).backgroundColor.match(/\\d+/g).join() + ",255" """


class DashboardTest(BrowserTest, ServeTest):
    def cells(self, table, name):
        """The texts of the row whose heading has this name."""
        row = self.page.locator(f"{table} tbody tr").filter(has=self.page.locator("th", has_text=re.compile(f"^{name}$")))
        return expect(row.locator("td"))

    def open_gang(self, name):
        self.page.locator("#gangs").get_by_role("link", name=name, exact=True).click()
        self.shows("#details h2", name)

    def submit(self, server, *gangs):
        """One after another, so that they are placed in this order."""
        for body in gangs:
            server.batch(gangs=[body])
            server.all("gangs")

    def busy_cluster(self):
        server = self.start(LEVELS + """reserve_after = 0
            queues.research = { weight = 2, guarantee = { gpu = 768 } }
            queues.language = { parent = "research", weight = 2, guarantee = { gpu = 512 }, lend = true }
            queues.vision = { parent = "research", guarantee = { gpu = 256 }, lend = true }
            queues.serving = { guarantee = { gpu = 256 }, capability = { gpu = 400 } }
            actions = ["enqueue", "allocate", "backfill"]""")
        server.batch(nodes=[node(ib=ib, rack=f"r{rack}") | {"name": f"{ib}{rack}", "count": 10} for ib in "abcde" for rack in range(6)])
        server.put("nodes", "e2-4", node(ib="e", rack="r2") | {"taints": ["repair:NoSchedule"]})
        self.submit(server,
                    gang(48, name="pretrain", queue="language", estimate="6h", **WITHIN),
                    gang(16, name="diffusion", count=7, queue="vision", estimate="2h", **WITHIN),
                    gang(10, name="finetune", count=5, queue="language", estimate="90m", **WITHIN),
                    gang(6, 3, name="chat", count=12, queue="serving", estimate="1d"),
                    gang(1, 1, name="notebook", count=45, estimate="8h"),
                    gang(56, name="pretrain-large", queue="language", estimate="2d", **WITHIN),
                    gang(12, name="ablation", queue="vision", estimate="4h", **WITHIN),
                    gang(4, role={"selector": {"model": "b200"}}, name="eval", queue="vision"))
        server.ok("POST", "/v1/maintenance", {"labels": {"ib": "e", "rack": "r5"}, "from": time.time() + 3 * HOUR, "until": time.time() + 5 * HOUR})
        return server


class Room(DashboardTest):
    def test_each_view_of_a_busy_cluster(self):
        server = self.busy_cluster()
        self.page.goto(server.url)
        self.shows("#summary", "300 nodes")
        self.shows("#timeline", "pretrain-large")
        self.shows("#usage", "gpu-hours")
        self.assertLess(self.colors("#map"), 6)
        self.shoot("by-use")
        self.page.get_by_label("Colour").select_option("gang")
        self.open_gang("pretrain-large")
        self.shows("#details", "Expected start: in ")
        expect(self.page.locator("#details tbody tr")).to_have_count(5)
        self.assertGreater(self.colors("#map"), 11)
        self.shoot("dashboard", full_page=False)
        for scheme in ("light", "dark"):
            for size, viewport in (("wide", WIDE), ("narrow", NARROW)):
                self.page.emulate_media(color_scheme=scheme)
                self.page.set_viewport_size(viewport)
                for view, address, text in [("all", "color=gang", None), ("gang", "gang=pretrain-large", "Why it waits"),
                                            ("node", "node=e2-4&search=ib%3De", "repair"), ("queue", "queue=research", "Backlog")]:
                    self.page.goto(f"{server.url}/#{address}")
                    self.shows("#details", text) if text else expect(self.page.locator("#details")).to_be_hidden()
                    self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), viewport["width"])
                    self.shoot(f"{view}-{scheme}-{size}", full_page=view == "all")
        self.assertEqual([url for url in self.fetched if not url.startswith(server.url)], [])

    def test_each_domain_has_its_free_and_total_devices(self):
        server = self.start()
        server.batch(nodes=[node(ib=ib, rack=rack) | {"name": ib + rack, "count": 2} for ib in "ab" for rack in "xy"])
        server.put("nodes", "by-1", node(ib="b", rack="y") | {"cordoned": True})
        server.put("nodes", "by-0", node(ib="b", rack="y") | {"taints": ["repair:NoSchedule"]})
        self.submit(server, gang(1, 3, name="job", role={"selector": {"ib": "a", "rack": "x"}}))
        self.page.goto(server.url)
        self.cells("#domains", "ib=a").to_have_text(["29", "32", "3 of 4"])
        self.cells("#domains", "ib=b").to_have_text(["248 tainted", "32", "3 of 4"])
        self.shows("#summary", "3 of 64 gpu in use, 8 idle on closed or overfull nodes, 53 free")
        self.page.locator("#level").select_option("rack")
        self.cells("#domains", "ib=a, rack=x").to_have_text(["13", "16", "1 of 2"])

    def test_by_gang_names_its_gangs_and_shows_a_shared_node_that_is_partly_used(self):
        server = self.start("")
        server.put("nodes", "n", node())
        self.submit(server, gang(1, 4, name="large"), gang(1, 2, name="small"))
        self.page.goto(f"{server.url}/#color=gang")
        swatches = [self.page.locator("#legend > span", has_text=name).locator(".swatch").evaluate(SWATCH) for name in ("large", "small", "free")]
        self.assertEqual(len(set(swatches)), 3)
        self.assertEqual([self.page.locator("#map").evaluate(COLOR_AT, height) for height in (0.25, 0.63, 0.9)], swatches)
        self.page.locator("#map").hover(position={"x": 8, "y": 8})
        self.shows("#pointed", "n · 2 of 8 gpu free · large (4), small (2)")

    def test_search_finds_parents_labels_and_any_letter_case(self):
        server = self.start(LEVELS + "queues = { org = {}, team = { parent = 'org' } }")
        server.batch(nodes=[node(ib=ib, rack="r", model="h100" if ib == "b" else "l4") | {"name": f"n{ib}"} for ib in ("a", "aa", "b")])
        self.submit(server, *(gang(name=name, queue=queue, role={"selector": {"ib": ib}})
                              for name, queue, ib in [("Überlauf-Σ", "default", "a"), ("job", "team", "aa")]))
        self.page.goto(server.url)
        for text, gangs, nodes, queues in [("ORG", ["job"], ["naa"], ["org", "team"]), ("IB = A", ["Überlauf-Σ"], ["na"], []),
                                           ("üBERLAUF-σ", ["Überlauf-Σ"], ["na"], []), ("nb", [], ["nb"], []), ("H10", [], ["nb"], []), ("(", [], [], [])]:
            self.page.locator("#search").fill(text)
            expect(self.page.locator("#found-nodes a")).to_have_text([re.compile(f"^{name} ") for name in nodes])
            expect(self.page.locator("#gangs li > a")).to_have_text(gangs)
            expect(self.page.locator("#queues tbody a")).to_have_text(queues)

    def test_on_a_phone_one_tap_opens_a_node_and_the_queues_keep_their_names(self):
        server = self.start("")
        server.put("nodes", "n", node())
        self.new_page(viewport=NARROW, has_touch=True, is_mobile=True)
        self.page.goto(server.url)
        self.shows("#summary", "1 node")
        self.page.locator("#map").tap(position={"x": 8, "y": 8})
        self.shows("#details h2", "n")
        self.page.get_by_role("link", name="Close").tap()
        expect(self.page.locator("#details")).to_be_hidden()
        self.page.locator("#search").fill("n")
        self.page.locator("#found-nodes a").tap()
        self.shows("#details h2", "n")

        self.page.goto(f"{server.url}/#")
        name = self.page.locator("#queues tbody th")
        before = name.bounding_box()["x"]
        self.assertGreater(self.page.locator("#queues").evaluate("(box) => { box.scrollLeft = 1000; return box.scrollLeft }"), 100)
        self.assertAlmostEqual(name.bounding_box()["x"], before, delta=1)

    def test_twenty_thousand_nodes_take_no_more_elements_than_a_few(self):
        server = self.start()
        server.batch(nodes=[node(ib=f"i{rack // 25}", rack=f"r{rack}") | {"name": f"n{rack}", "count": 20} for rack in range(1000)])
        server.batch(gangs=[gang(130, name="big", count=90, topology={"required": "ib"}), gang(501, name="huge", count=500, topology={"required": "ib"})])
        self.page.goto(server.url)
        self.shows("#summary", "20,000 nodes · 93,600 of 160,000 gpu")
        self.assertLess(self.page.locator("*").count(), 600)
        self.page.locator("#gang-pager").get_by_role("button", name="Next").click()
        self.shows("#gang-pager", "16–30 of 500")
        self.shoot("large")
        self.page.locator("#search").fill("n99")
        self.shows("#found", "220 nodes found1–20 of 220")


class Gangs(DashboardTest):
    def test_an_evicted_gang_is_told_so_and_is_watched_until_it_ends(self):
        server = self.start("")
        server.batch(nodes=[node() | {"name": "n", "count": 2}])
        self.submit(server, gang(2, name="low", grace=0, retries=1))
        time.sleep(0.01)  # Nothing is evicted in the millisecond of its start.
        self.submit(server, gang(name="high", priority=1, grace=0))
        self.page.goto(f"{server.url}/#search=low")
        self.shows("#gangs", re.compile("Evicted .* ago: preempted by high"))
        self.open_gang("low")
        server.ok("DELETE", "/v1/gangs/high")
        self.shows("#gangs", "running, 2 tasks")
        server.act("low", "fail", task="worker-0", message="exit code 7")
        self.shows("#details", "Will be retried")
        server.act("low", "cancel")
        steps = ["Arrived", "Started with 2 tasks", "Evicted whole: preempted by high", "Started again with 2 tasks", "failed", "Ended as cancelled"]
        expect(self.page.locator(".steps li")).to_contain_text(steps)
        self.shows("#details", "Attempts: 2")
        self.page.locator(".steps").get_by_role("link", name="high").click()
        self.shows("#details h2", "high")
        self.page.go_back()
        self.shows("#details", "Ended as cancelled")

    def test_a_partial_eviction_is_told_as_one_and_the_latest_outlasts_a_restart(self):
        server = self.start("")
        server.batch(nodes=[node() | {"name": "n", "count": 3}])
        self.submit(server, gang(3, name="elastic", role={"min": 1}, grace=0))
        time.sleep(0.01)
        self.submit(server, gang(name="high", priority=1, grace=0))
        self.page.goto(f"{server.url}/#gang=elastic")
        self.shows(".steps", "Evicted in part, 1 of 3 tasks: preempted by high")
        self.posse("hold", "elastic", POSSE_SERVER=server.url)
        self.shows(".steps", "Put on hold")
        server.kill()
        self.page.goto(f"{self.start('').url}/#gang=elastic")
        self.shows(".steps", "Evicted: preempted by high")
        self.shows("#details", "Some steps may be missing")
        expect(self.page.locator(".steps")).not_to_contain_text("Started with")
        self.shows("#usage", "gpu-hours")

    def test_the_summary_agrees_with_the_lists_in_a_repair_a_drain_and_on_an_overfull_node(self):
        server = self.start("repair_timeout = '1h'")
        server.batch(nodes=[node() | {"name": "n", "count": 3}])
        self.submit(server, gang(2, name="pair", preemptible=False), gang(name="low", grace="1h"))
        lost, kept = (task["node"] for task in server.gang("pair")["tasks"])
        time.sleep(0.01)
        self.submit(server, gang(name="high", priority=1, preemptible=False))
        self.page.goto(server.url)
        self.shows("#summary", "16 of 24 gpu in use, 8 held by tasks that are stopping, 0 free · 1 gang running · 2 waiting")
        expect(self.page.locator("#gangs li")).to_have_count(2)
        expect(self.page.locator("#summary")).not_to_contain_text("overfull")

        server.ok("DELETE", f"/v1/nodes/{lost}")
        self.shows("#summary", "1 gang running · 3 waiting · 1 in both lists")
        expect(self.page.locator("#gangs li")).to_have_count(3)
        self.open_gang("pair")
        self.shows(".steps", re.compile(f"Lost 1 of 2 tasks with node {lost}.*Will be evicted, unless it is repaired, in (1h|59m)"))
        server.put("nodes", kept, node(gpu=4))
        self.shows("#summary", "1 overfull · 8 of 12 gpu in use")

    def test_links_survive_a_reload(self):
        server = self.start("queues.'a&b=c' = {}")
        server.put("nodes", "n #1", node())
        self.submit(server, gang(name="x/y?z%", queue="a&b=c"))
        self.page.goto(server.url)
        self.page.locator("#search").fill("y?z%")
        self.open_gang("x/y?z%")
        for link, text in [("x/y?z%", "History"), ("n #1", "Held or promised"), ("x/y?z%", "History"), ("a&b=c", "1 live gang")]:
            if self.page.locator("#details h2").inner_text() != link:
                self.page.locator("#details").get_by_role("link", name=link).click()
            self.page.reload()
            expect(self.page.locator("#details h2")).to_have_text(link)
            self.shows("#details", text)
            expect(self.page.locator("#search")).to_have_value("y?z%")
        self.page.goto(f"{server.url}/#node=..")
        self.shows("#details", "There is no such node")

    def test_an_emptied_last_page_gives_way_to_the_one_before(self):
        server = self.start("")
        self.submit(server, gang(name="early", count=15), gang(name="last"))
        self.page.goto(server.url)
        self.page.locator("#gang-pager").get_by_role("button", name="Next").click()
        expect(self.page.locator("#gangs li > a")).to_have_text(["last"])
        server.ok("DELETE", "/v1/gangs/last")
        expect(self.page.locator("#gangs li")).to_have_count(15)

    def test_a_refresh_keeps_selected_text(self):
        server = self.start("")
        server.put("nodes", "n", node())
        self.submit(server, gang(gpu=9, name="first"), gang(gpu=9, name="second"))
        self.page.goto(f"{server.url}/#gang=second")
        for at, selector in enumerate(["#gangs li[data-key=second]", "#details", "#queues"]):
            self.shows(selector, "default")
            self.page.locator(selector).select_text()
            selected = self.page.evaluate("getSelection().toString()")
            self.assertIn("default", selected)
            server.put("nodes", f"n{at}", node(gpu=0))
            server.call("DELETE", "/v1/gangs/first")
            self.shows("#summary", f"{at + 2} nodes")
            words = selected.split()
            self.assertEqual(self.page.evaluate("getSelection().toString()").split()[:4], words[:4])


class Planning(DashboardTest):
    def test_the_timeline_has_starts_reservations_and_maintenance_on_one_axis(self):
        server = self.start("reserve_after = 0")
        server.batch(nodes=[node() | {"name": "n", "count": 2}, node(gpu=0) | {"name": "spare"}])
        self.submit(server, gang(2, name="now", estimate="2h"), gang(2, name="next", estimate="2h"),
                    gang(2, name="later", estimate="1h"), gang(3, name="never"))
        server.ok("POST", "/v1/maintenance", {"node": "spare", "from": time.time() + 3 * HOUR, "until": time.time() + 4 * HOUR})
        self.page.goto(server.url)
        expect(self.page.locator("#timeline li")).to_contain_text([
            re.compile("next.*starts in (2h|1h59m).*2 nodes reserved for it"), re.compile("later.*starts in (4h|3h59m)"),
            re.compile("never.*no start in sight"), re.compile("Maintenance of spare.*begins in (3h|2h59m)")])
        expect(self.page.locator("#timeline .axis span")).to_have_text(["now", "in 2h", "in 4h", "in 6h"])
        axis = self.page.locator("#timeline .track").first.bounding_box()
        for selector, start, hours in [("reserved", 0, 2), ("runs", 2, 2), ("maintenance", 3, 1)]:
            box = self.page.locator(f"#timeline .track .{selector}").first.bounding_box()
            self.assertAlmostEqual(6 * (box["x"] - axis["x"]) / axis["width"], start, delta=0.1)
            self.assertAlmostEqual(6 * box["width"] / axis["width"], hours, delta=0.1)
        for name, text in [("spare", "Maintenance begins in "), ("n-0", "Reserved for next, which should start in ")]:
            self.page.goto(f"{server.url}/#node={name}")
            self.shows("#details", text)

    def test_queues_have_their_capabilities_the_quotas_of_pools_and_their_usage(self):
        server = self.start((ROOT / "config/teams.toml").read_text(encoding="utf-8"))
        server.batch(nodes=[node(model=model) | {"name": model, "count": 10} for model in ("h100", "a100")])
        server.batch(gangs=[gang(3, name="run", queue="pretraining"), gang(name="serve", queue="inference", role={"selector": {"model": "a100"}})])
        self.page.goto(server.url)
        rows = self.page.locator("#queues tbody tr")
        expect(rows.filter(has_text="inference").locator("td").nth(3)).to_have_text("32")
        expect(self.page.locator("#queues tr[data-key^=pretraining][data-key$='h100/gpu'] td")).to_contain_text(["24", "64", "–"])
        expect(self.page.locator("#queues tr[data-key^=notebooks][data-key$='h100/gpu'] td").nth(3)).to_have_text("0")
        expect(self.page.locator("#usage tbody tr")).to_have_text([re.compile("^inference.*25%$"), re.compile("^research.*75%$")])
        expect(self.page.locator("#usage path")).to_have_count(2)
        self.page.locator("#usage").get_by_role("link", name="research").click()
        expect(self.page.locator("#usage tbody tr")).to_have_text([re.compile("^pretraining.*100%$")])
        self.shows("#details", "h100/gpu")


class Liveness(DashboardTest):
    def test_old_figures_are_marked_wherever_the_page_is_scrolled_until_the_server_is_back(self):
        server = self.start()
        self.submit(server, gang(name="job", count=15))
        self.page.set_viewport_size(NARROW)
        self.page.goto(server.url)
        self.shows("#summary", "15 waiting")
        self.page.locator("#usage-title").scroll_into_view_if_needed()
        server.process.send_signal(signal.SIGSTOP)
        # The first request is still open then, so this does not wait for it to fail.
        self.shows("#stale", re.compile(r"Not live\. These figures are [4-9]s old"))
        expect(self.page.locator("#stale")).to_be_in_viewport()
        self.shoot("stale", full_page=False)
        server.process.send_signal(signal.SIGCONT)
        server.put("nodes", "n", node())
        self.shows("#summary", "1 node")
        expect(self.page.locator("#stale")).to_be_hidden()

        self.page.get_by_label("Live").uncheck()
        self.shows("#stale", "Paused. These figures are")
        self.open_gang("job-14")
        self.shows("#details", "History")
        self.shows("#stale", "Paused.")
        server.kill()
        self.page.get_by_label("Live").check()
        self.shows("#stale", "the server does not answer")
        self.page.get_by_role("link", name="Close").click()
        expect(self.page.locator("#details")).to_be_hidden()

    def test_a_record_that_cannot_be_written_is_a_lasting_warning(self):
        # Python ignores SIGXFSZ. A child that inherits that gets an error, as it does from a full disk.
        server = self.start(restore_signals=False, stderr=subprocess.DEVNULL)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        self.assertGreater(server.call("PUT", "/v1/nodes/n", node()).status, 500)
        self.page.goto(server.url)
        self.shows("#summary", "0 nodes")
        for _ in range(3):
            with self.page.expect_response(lambda response: "dashboard/map" in response.url):
                self.shows("#trouble", "the data folder cannot be written")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        expect(self.page.locator("#trouble")).to_be_hidden()


class Prefix(BaseHTTPRequestHandler):
    """A proxy that has the server under /tools/posse."""

    def do_GET(self):
        if not self.path.startswith("/tools/posse"):
            return self.send_error(404)
        reply = self.server.behind.call("GET", self.path.removeprefix("/tools/posse") or "/")
        self.send_response(reply.status)
        for name in ("Content-Type", "Content-Security-Policy"):
            self.send_header(name, reply.headers[name] or "")
        self.end_headers()
        return self.wfile.write(reply.text.encode())

    def log_message(self, *_):
        pass


class Access(DashboardTest):
    def test_it_works_under_a_path_prefix(self):
        proxy = self.enterContext(ThreadingHTTPServer((HOST, 0), Prefix))
        proxy.behind = self.start()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self.addCleanup(proxy.shutdown)
        proxy.behind.put("nodes", "n", node())
        self.submit(proxy.behind, gang(name="job"))
        for path in ("/tools/posse", "/tools/posse/"):
            self.page.goto(f"http://{HOST}:{proxy.server_port}{path}#state=running")
            self.open_gang("job")
            self.shows("#details", "Started with 1 task")
            self.shows("#usage", "gpu-hours")
        self.assertEqual([url for url in self.fetched if "/tools/posse" not in url], [])

    def test_a_badly_pasted_token_can_be_put_right_and_a_user_can_sign_out(self):
        server = self.start(token="s3cret")
        self.page.goto(server.url)
        for token, text in [("s3c’ret", "only ASCII"), ("wrong", "does not know that token")]:
            self.page.locator("#token").fill(token)
            self.page.keyboard.press("Enter")
            self.shows("#token-trouble", text)
        self.page.locator("#token").fill(" “s3cret” ")
        self.page.keyboard.press("Enter")
        self.shows("#queues", "default")
        self.page.get_by_role("button", name="Sign out").click()
        expect(self.page.locator("#token")).to_be_visible()
        expect(self.page.locator("#queues")).to_be_empty()
        self.assertEqual(self.page.evaluate("sessionStorage.length"), 0)

    def test_it_works_by_keyboard_and_shows_names_as_text(self):
        server = self.start(f"topology.levels = ['{HOSTILE}']\n[queues.'{HOSTILE}']", token="s3cret")
        for name in ("a", HOSTILE):
            server.put("nodes", name, node() | {"labels": {HOSTILE: name}})
        server.batch(gangs=[gang(name=HOSTILE, count=3, queue=HOSTILE, user=HOSTILE, role={"name": HOSTILE})])
        self.assertEqual(self.page.goto(f"{server.url}/#color=gang").status, 401)
        expect(self.page.locator("#token")).to_be_focused()
        self.page.keyboard.type("s3cret\n")
        for part in ("#queues", "#legend", "#domains", "#timeline", "#usage"):
            self.shows(part, HOSTILE)
        press = self.page.keyboard.press

        def tab_to(selector):
            for _ in range(60):
                press("Tab")
                if self.page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                    return
            self.fail(f"no Tab reaches {selector}")

        tab_to("#map")
        press("ArrowRight")
        press("Enter")
        self.shows("#pointed", f"{HOSTILE} · {HOSTILE}={HOSTILE} · 0 of 8 gpu free")
        self.shows("#details", f"Gangs{HOSTILE}-")
        press("Escape")
        expect(self.page.locator("#map")).to_be_focused()
        press("PageDown")
        self.shows("#pointed", f"a · {HOSTILE}=a")

        tab_to("#gangs li > a")
        server.put("gangs", "newcomer", gang(gpu=9))
        self.shows("#gangs", "newcomer")
        press("Enter")
        self.shows("#details tbody", f"{HOSTILE}0 of 1")
        press("/")
        self.page.keyboard.type("A")
        self.shows("#found", "nodes found")
        tab_to("#found-nodes a")
        press("Enter")
        self.shows("#details", "Held or promised")

    def test_a_page_of_another_origin_cannot_submit(self):
        server, other = self.start(), Server()
        self.addCleanup(other.kill)
        self.page.goto(f"{other.url}/healthz")
        send = "([url, body]) => fetch(url, { method: 'POST', mode: 'no-cors', body }).then(() => null)"
        with self.page.expect_response(f"{server.url}/v1/batch") as answer:
            self.page.evaluate(send, [f"{server.url}/v1/batch", json.dumps({"gangs": [gang(name="x")]})])
        self.assertEqual((answer.value.status, server.all("gangs")), (403, []))
