"""The page that `--report` writes, in headless Chromium. With SCREENSHOTS set, it saves pictures in that folder."""

import json
import re
import sys
from pathlib import Path

from harness import LEVELS, ServeTest, Webhook, gang, node
from playwright.sync_api import expect

sys.path.append(str(Path(__file__).parents[1] / "browser"))
from chromium import COLORS, HOSTILE, WIDE, BrowserTest

HOUR = 3600
# The box around the pixels that have one of the theme's colours, below the row of marks.
PAINTED = """(canvas, name) => {
  const probe = document.createElement("canvas").getContext("2d");
  probe.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${name}`);
  probe.fillRect(0, 0, 1, 1);
  const [color] = new Uint32Array(probe.getImageData(0, 0, 1, 1).data.buffer);
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 18, canvas.width, canvas.height).data.buffer);
  const [xs, ys] = [new Set(), new Set()];
  pixels.forEach((pixel, at) => pixel === color && xs.add(at % canvas.width) && ys.add(Math.floor(at / canvas.width)));
  if (!xs.size) return null;
  return { left: Math.min(...xs), right: Math.max(...xs), height: Math.max(...ys) - Math.min(...ys) };
}"""
PIXELS_OF = """(canvas, color) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const view = new DataView(data.buffer);
  return new Uint32Array(data.buffer).filter((_, at) => view.getUint32(4 * at) >>> 8 === parseInt(color.slice(1), 16)).length;
}"""
ROWS = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.replace(/\\s+/g, ' ').trim()))"


def nodes(name, count, **labels):
    return node(**labels) | {"name": name, "count": count}


def reclaim():
    """At 1h `vision` takes back two of the four nodes. `sweep` has lost its run then, and drains for ten minutes."""
    queues = {"lab": {}, "vision": {"guarantee": {"gpu": 16}, "lend": True}, "speech": {"parent": "lab"}}
    within = {"topology": {"required": "ib"}}
    return {
        "until": "2h",
        "config": {"topology": {"levels": ["ib"]}, "queues": queues},
        "nodes": [nodes("a", 2, ib="a"), nodes("b", 2, ib="b")],
        "gangs": [gang(2, name="pretrain", queue="speech", user="Élodie", **within),
                  gang(2, name="sweep", queue="speech", user="bo", at="30m", grace="10m", **within),
                  gang(2, name="train", queue="vision", user="bo", at="1h", **within)],
    }


def busy_day():
    gangs = [gang(1 + at * 7 % 5, name=f"job-{at}", queue="ab"[at % 3 > 0], at=at * 240, duration=1800 + at * 977 % 5000,
                  priority=at % 2, topology={"required": "ib"}) for at in range(90)]
    return {"nodes": [nodes(ib, 10, ib=ib) for ib in "xyz"], "gangs": gangs}


class ReportTest(BrowserTest, ServeTest):
    def setUp(self):
        super().setUp()
        self.new_page(viewport=WIDE, has_touch=True)
        self.timeline = self.page.locator("#timelines canvas").first

    def open(self, *args):
        file = self.directory / "report.html"
        output = self.posse(*args, "--report", str(file)).stdout
        self.page.goto("about:blank")
        self.fetched.clear()
        self.page.goto(file.as_uri())
        self.assertEqual(self.fetched, [file.as_uri()])
        return output

    def simulate(self, scenario, *flags, **configs):
        """Opens the report of a scenario, with a configuration file for each keyword. Returns the JSON output."""
        files = [flag for name, text in configs.items() for flag in ("--config", self.file(f"{name}.toml", text))]
        path = self.file("day.json", json.dumps(scenario))
        return json.loads(self.open("simulate", path, *files, *flags, "--output", "json"))

    def compare_policies(self):
        teams = LEVELS + "queues = { a = {}, b = { weight = 2 } }\n"
        return self.simulate(busy_day(), evicting=teams, gentle=teams + "actions = ['allocate']")

    def rows(self, selector):
        return self.page.locator(f"{selector} tbody tr").evaluate_all(ROWS)

    def figures(self, selector):
        return {title: values for title, *values in self.rows(selector)}

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def walk_timeline(self):
        """What the timeline says of each mark and box, as the keyboard goes through all its rows."""
        self.timeline.focus()
        self.press("ArrowRight")
        texts = []
        while True:
            self.press("Home")
            if self.page.inner_text("#pointed") in texts:
                return texts
            while (text := self.page.inner_text("#pointed")) not in texts:
                texts.append(text)
                self.press("ArrowRight")
            self.press("ArrowDown")

    def painted(self, color):
        return self.timeline.evaluate(PAINTED, color)

    def x_of(self, part):
        """Where a part of the simulated time is on the timeline, which goes on for 3% past the end."""
        left, right = 96, self.timeline.bounding_box()["width"] - 8
        return left + part / 1.03 * (right - left)


class Evictions(ReportTest):
    def test_an_eviction_is_listed_with_its_time_taker_cause_and_lost_work(self):
        self.simulate(reclaim())
        self.assertEqual(self.rows("#eviction-lists"), [[
            "1h", "sweep speech", "all 2 tasks, 16 gpu drained until 1h10m", "train vision",
            "reclaimed by another queue", "8 gpu-hours", "not by the end"]])
        self.shows("#eviction-lists", "For queue vision: 1 eviction, 8 gpu-hours.")
        self.page.get_by_role("button", name="1h", exact=True).click()
        expect(self.timeline).to_be_focused()
        expect(self.timeline).to_be_in_viewport()
        self.shows("#period", "From 12m to 1h48m")
        self.shows("#pointed", "sweep, at 1h: all 2 tasks evicted for train of queue vision (reclaimed by another queue; "
                               "drained until 1h10m). It lost 8 gpu-hours of work.")

    def test_with_grace_the_eviction_is_drawn_at_its_time_and_draining_after_it(self):
        self.simulate(reclaim())
        self.assertAlmostEqual(self.painted("lost")["right"], self.x_of(60 / 120), delta=3)
        self.assertAlmostEqual(self.painted("draining")["left"], self.x_of(60 / 120), delta=3)
        self.assertAlmostEqual(self.painted("draining")["right"], self.x_of(70 / 120), delta=3)
        self.timeline.hover(position={"x": self.x_of(65 / 120), "y": 300})
        self.shows("#pointed", "sweep, of queue speech: 2 tasks with 16 gpu in ib=b, draining from 1h to 1h10m.")
        self.shoot("report-eviction")

    def test_a_partial_eviction_ends_only_the_tasks_that_it_takes(self):
        self.simulate({"until": "2h", "nodes": [nodes("n", 4)],
                       "gangs": [gang(4, role={"min": 1}, name="elastic"), gang(name="urgent", at="1h", priority=1)]})
        self.shows("#eviction-lists", "1 eviction: 0 of a whole gang and 1 partial. Work lost: 0 gpu-hours.")
        self.assertEqual(self.rows("#eviction-lists")[0][2:6],
                         ["1 of 4 tasks, 8 gpu", "urgent default", "preempted within its queue", "none: it ran on"])
        self.assertAlmostEqual(self.painted("lost")["height"], 380 / 4, delta=4)
        self.assertIsNone(self.painted("draining"))
        self.assertIn("elastic, of queue default: 3 tasks with 24 gpu, from 0s until the end.", self.walk_timeline())

    def test_evictions_and_other_losses_add_up_to_all_lost_work(self):
        result = self.simulate({
            "until": "4h", "nodes": [nodes("n", 2), nodes("late", 2) | {"at": "2h"}],
            "gangs": [gang(2, name="job"), gang(2, name="urgent", at="3h30m", priority=1)],
            "events": [{"at": "1h", "action": "remove-node", "node": f"n-{at}"} for at in range(2)]})
        self.assertEqual(self.rows("#loss-lists"),
                         [["1h", "job default", "all 2 tasks, 16 gpu", "its node was lost", "16 gpu-hours", "2h"]])
        self.shows("#eviction-lists", "Work lost: 24 gpu-hours.")
        self.assertEqual(result["summary"]["usage"][1]["lost_hours"], 40)
        figures = self.figures("#figures")
        self.assertEqual([figures["Lost gpu-hours"], figures["Runs lost, to any cause"]], [["40"], ["2"]])

    def test_an_evicted_gang_that_ended_is_not_said_to_wait_for_room(self):
        self.simulate(reclaim() | {"events": [{"at": "90m", "action": "cancel", "gang": "sweep"}]})
        self.assertEqual(self.rows("#eviction-lists")[0][-1], "no: cancelled")

    def test_every_eviction_can_be_listed_and_the_costliest_put_first(self):
        gangs = self.compare_policies()[0]["result"]["gangs"].values()
        evictions = sum(of["evictions"] for of in gangs)
        self.shows("#eviction-lists", f"These are the first 10 of {evictions}.")
        self.page.get_by_role("button", name="Show more: Evictions A").click()
        self.page.locator("#eviction-order").select_option(label="most work lost first")
        listed = [float(row[5].split()[0]) for row in self.rows("#eviction-lists")]
        lost = sorted((run["hours"]["gpu"] for of in gangs for run in of.get("lost_runs", [])), reverse=True)
        self.assertEqual(listed, [round(hours, 2) for hours in lost])


class Waits(ReportTest):
    def test_waits_are_given_by_size_and_by_queue_for_each_configuration(self):
        gangs = [gang(16, name="first", queue="a", duration="2h"),
                 gang(16, name="large", queue="b", at="1h", duration="1h"),
                 gang(1, 1, name="small", queue="b", at="90m", duration="1h", priority=1),
                 gang(32, name="huge", queue="a")]
        queues = "queues = { a = {}, b = {} }\nactions = ['allocate']\n"
        self.simulate({"nodes": [nodes("n", 16)], "gangs": gangs}, open=queues,
                      capped=queues.replace("b = {}", "b = { capability.gpu = 64 }"))
        self.assertEqual(self.rows("#waits-by-size"), [
            ["1 gpu", "A", "1", "30m", "30m", "30m", "30m", "0"], ["B", "1", "30m", "30m", "30m", "30m", "0"],
            ["128 gpu", "A", "2", "1h", "0s", "2h", "2h", "0"], ["B", "2", "0s", "0s", "0s", "0s", "1"],
            ["256 gpu", "A", "1", "–", "–", "–", "–", "1"], ["B", "1", "–", "–", "–", "–", "1"]])
        self.assertEqual(self.rows("#waits-by-queue")[2:], [
            ["b", "A", "2", "1h15m", "30m", "2h", "2h", "0"], ["B", "2", "30m", "30m", "30m", "30m", "1"]])
        self.assertEqual(self.figures("#waits-by-length")["1h"], ["50%", "50%"])

    def test_the_longest_waits_say_why_also_of_gangs_that_have_finished(self):
        def blocker(ib, replicas, **keys):
            return gang(replicas, role={"selector": {"ib": ib}}, **keys)

        self.simulate({
            "config": {"topology": {"levels": ["ib"]}, "actions": ["allocate"], "queues": {"few": {"max_running": 1}}},
            "nodes": [nodes("a", 16, ib="a"), nodes("b", 16, ib="b"), nodes("c", 1, ib="c")],
            "gangs": [blocker("a", 8, name="a-long", duration="4h"), blocker("a", 8, name="a-short", duration="1h"),
                      blocker("b", 8, name="b-long", duration="5h"), blocker("b", 8, name="b-short", duration="1h"),
                      gang(16, name="run-128", at="10m", duration="1h", topology={"required": "ib"}),
                      gang(1, 1, role={"selector": {"ib": "c"}}, name="turn", count=2, queue="few", duration="20m")]})
        longest, second = self.rows("#longest-lists")
        self.assertEqual(longest[:6], ["run-128", "default", "128 gpu", "10m", "3h50m", "4h"])
        self.assertRegex(longest[6], "^Enough nodes, but not in one domain, for 3h: nearest ib domain . holds 8 of 16 tasks"
                                     ".* No room, for 50m: ")
        self.assertRegex(second[6], "^A limit of its queue or user, for 20m: .*queue few")
        self.assertEqual([row[1] for row in self.rows("#waits-by-reason")], ["3 h 72%", "0.83 h 20%", "0.33 h 8%"])

    def test_a_wait_for_cordoned_nodes_is_told_from_one_for_room(self):
        events = [{"at": at, "action": action, "node": f"n-{number}"}
                  for at, action in [("1m", "cordon"), ("70m", "uncordon")] for number in range(3)]
        self.simulate({"nodes": [nodes("n", 4)], "events": events, "gangs": [gang(4, name="run", at="10m")]})
        self.assertEqual(self.rows("#waits-by-reason"), [["Nodes were out of service", "1 h 100%"]])
        self.assertNotIn("sampled", self.page.inner_text("#longest-lists"))

    def test_a_gang_has_a_history_that_survives_a_reload(self):
        self.simulate(reclaim())
        self.page.locator("#eviction-lists").get_by_role("button", name="train").click()
        self.page.wait_for_url(re.compile("gang=train"))
        self.page.reload()
        self.assertEqual(self.rows("#gang"), [
            ["1h", "Arrived in queue vision."], ["1h", "Evicted 2 tasks of sweep."], ["1h", "Waited for 10m."],
            ["1h10m", "2 tasks started in ib=b."], ["2h", "Running at the end."]])
        self.shows("#gang", "Tasks were still draining, for 10m")
        self.page.locator("#gang").get_by_role("button", name="sweep").click()
        self.shows("#gang", "All 2 tasks evicted for train")
        self.shows("#gang", "0 gpu-hours kept, 8 lost")


class Usage(ReportTest):
    def test_usage_is_given_by_queue_by_top_level_queue_and_by_user(self):
        self.simulate(reclaim())
        self.assertEqual(self.rows("#usage-table"), [["All", "3", "45.33", "100%", "8", "2.67", "1", "1.17"],
                                                     ["speech", "2", "32", "70.6%", "8", "2.67", "1", "1"],
                                                     ["vision", "1", "13.33", "29.4%", "0", "0", "0", "0.17"]])
        self.page.locator("#team").select_option(label="a top-level queue")
        self.assertEqual(list(self.figures("#usage-table")), ["All", "lab", "vision"])
        self.page.locator("#team").select_option(label="a user")
        self.assertEqual([row[:3] for row in self.rows("#usage-table")[1:]], [["Élodie", "1", "32"], ["bo", "2", "13.33"]])

    def test_a_relabelled_node_and_a_moved_gang_keep_their_past(self):
        scenario = {
            "until": "4h", "config": {"topology": {"levels": ["ib"]}, "queues": {"old": {}, "new": {}}},
            "nodes": [nodes("n", 1, ib="a")],
            "gangs": [gang(name="early", queue="old", duration="1h"), gang(name="late", queue="old", at="1h")],
            "events": [{"at": "2h", "action": "label", "node": "n-0", "labels": {"ib": "b"}},
                       {"at": "3h", "action": "edit", "gang": "late", "queue": "new"}]}
        text = self.open("simulate", self.file("day.json", json.dumps(scenario)))
        self.assertEqual(self.walk_timeline(), ["early, of queue old: 1 task with 8 gpu in ib=a, from 0s to 1h.",
                                                "late, of queue old: 1 task with 8 gpu in ib=a, from 1h to 2h.",
                                                "late, of queue old: 1 task with 8 gpu in ib=b, from 2h to 3h.",
                                                "late, of queue new: 1 task with 8 gpu in ib=b, from 3h until the end."])
        self.assertIsNone(self.painted("idle"), "a domain without nodes has no idle room")
        self.assertEqual([(row[0], row[2]) for row in self.rows("#usage-table")[1:]], [("old", "24"), ("new", "8")])
        self.assertRegex(text, r"early .* ib=a: n-0\nlate .* ib=b: n-0")
        self.press("Enter")
        self.assertEqual([what for _, what in self.rows("#gang")],
                         ["Arrived in queue old.", "1 task started in ib=a.", "Moved to queue new.", "Running at the end."])


class Summary(ReportTest):
    def test_two_policies_are_compared(self):
        results = self.compare_policies()
        files = [str(self.directory / name) for name in ("day.json", "evicting.toml")]
        alone = json.loads(self.posse("simulate", files[0], "--config", files[1], "--output", "json").stdout)
        self.assertEqual(results[0]["result"]["events"], alone["events"], "sampling changed the run")
        evictions = sum(of["evictions"] for of in alone["gangs"].values())
        self.assertEqual(self.figures("#figures")["Evictions"], [f"{evictions}", "0", f"−{evictions}"])
        for section, canvases in [("timelines", 2), ("load-charts", 4), ("shares", 4)]:
            expect(self.page.locator(f"#{section} canvas")).to_have_count(canvases)
        self.shoot("report")
        self.assertLess(self.timeline.evaluate(COLORS, 5000), 6)
        self.page.locator("#color").select_option(label="by gang")
        self.assertGreater(self.timeline.evaluate(COLORS, 5000), 9)

    def test_it_states_what_was_run(self):
        self.compare_policies()
        for fact in [f"posse simulate {self.directory}/day.json --config {self.directory}/evicting.toml",
                     self.posse("--version").stdout.strip(), f"B{self.directory}/gentle.toml",
                     "30 nodes, with 240 gpu, 1,920 cpu", "ib › rack, with 3 domains of ib", "90 gangs in 2 queues"]:
            self.shows("#facts", fact)
        self.assertEqual(self.rows("#settings"),
                         [["actions", "[enqueue, allocate, preempt, reclaim, backfill]", "[allocate]"]])
        self.page.get_by_text("The other settings").click()
        for setting in ["queues.b.weight = 2", "reserve_after = 15m"]:
            expect(self.page.get_by_text(setting)).to_be_visible()

    def test_a_secret_in_a_plugins_url_is_not_in_the_page(self):
        webhook = Webhook(lambda path, body: {})
        self.addCleanup(webhook.close)
        plugin = f"{{ name = 'extender', url = '{webhook.url}/s3cret?token=s3cret' }}"
        self.simulate({"nodes": [nodes("n", 1)]}, judged=f"tiers = [{{ plugins = ['priority', {plugin}] }}]")
        self.shows("#settings", f"url = {webhook.url}/…")
        self.assertNotIn("s3cret", self.page.content())

    def test_a_warning_names_its_configuration(self):
        typo = "queues.default.capability.tpu = 1\n"
        self.simulate({"nodes": [nodes("n", 1)]}, fine="", typo=typo)
        expect(self.page.locator("#notes p")).to_have_text([re.compile(r"^With B \(.*typo.toml\): Warning: .*`tpu`")])
        self.simulate({"nodes": [nodes("n", 1)]}, one=typo, other=typo)
        expect(self.page.locator("#notes p")).to_have_text([re.compile("^With every configuration: Warning")])

    def test_no_resource_is_dropped(self):
        many = {f"r{at}": 4 for at in range(9)}
        gangs = [gang(role={"requests": many}, name="wide"),
                 gang(role={"requests": {"fpga": 1, "licence": 1}}, name="licensed")]
        scenario = {"until": "1h", "nodes": [{"name": "n", "resources": many | {"fpga": 2, "unused": 1}}], "gangs": gangs}
        self.simulate(scenario, without="", licensed="resources.licence = 4")
        names = sorted([*many, "fpga", "licence", "unused"])
        self.assertEqual(sorted(self.page.locator("#resource option").all_inner_texts()), names)
        self.assertEqual(sorted(self.page.locator("#resources tbody th").all_inner_texts()), names)
        for resource, utilisation in [("fpga", ["0%", "50%"]), ("licence", ["–", "25%"]), ("r8", ["100%", "100%"])]:
            self.page.locator("#resource").select_option(resource)
            self.assertEqual(self.figures("#figures")[f"Utilisation of {resource}, kept work only"][:2], utilisation)
        self.page.locator("#resource").select_option("licence")
        self.shows("#timelines", "No node has licence.")
        self.page.locator("#timelines canvas").last.press("ArrowRight")
        self.shows("#pointed", "licensed, of queue default: 1 task with 1 licence")

    def test_the_counts_add_up(self):
        self.simulate({
            "until": "2h", "config": {"repair_timeout": "5h"}, "nodes": [nodes("n", 4), nodes("pair", 2, kind="pair")],
            "gangs": [gang(2, role={"selector": {"kind": "pair"}}, name="damaged", priority=1),
                      gang(name="done", duration="1h"), gang(name="runs"), gang(name="dropped"),
                      gang(name="slow", time_limit="1h"), gang(9, name="big"), gang(name="held", held=True),
                      gang(name="next", after=["runs"]), gang(name="tomorrow", at="1d")],
            "events": [{"at": "1h", "action": "cancel", "gang": "dropped"},
                       {"at": "1h", "action": "remove-node", "node": "pair-0"}]})
        self.assertEqual(dict(self.rows("#counts")), {
            "Finished": "1", "Running": "1", "Running below the minimum": "1", "Waiting": "1",
            "On hold, or after another gang": "2", "Cancelled": "1", "Failed": "1", "Not yet arrived": "1", "All gangs": "9"})
        self.assertEqual([row[0] for row in self.rows("#left-lists")], ["damaged", "big", "held", "next"])
        self.simulate(reclaim())
        self.assertEqual(self.figures("#resources")["gpu"], ["32", "70.8%", "12.5%", "4.2%", "12.5%", "8"])

    def test_long_times_are_given_to_the_second(self):
        self.simulate({"nodes": [nodes("n", 1)],
                       "gangs": [gang(name="long", duration="40d3h4m5s"), gang(name="next", at="1s", duration="1s")]})
        self.shows("#facts", "from 0s to 40d3h4m6s")
        self.assertEqual(self.rows("#longest-lists")[0][4:6], ["40d3h4m4s", "40d3h4m5s"])
        self.assertIn("from 40d3h4m5s to 40d3h4m6s", self.walk_timeline()[-1])

    def test_a_forecast_is_shown_beside_the_gangs_that_wait(self):
        gangs = [gang(name="first", estimate="3h"), gang(name="second")]
        self.simulate({"until": "1h", "nodes": [nodes("n", 1)], "gangs": gangs}, "--forecast")
        self.shows("#left-lists", "It is expected to start at 3h.")

    def test_an_empty_scenario_a_single_instant_and_a_trace_have_pages(self):
        self.open("simulate", self.file("empty.toml", ""))
        self.assertEqual(self.figures("#counts")["All gangs"], ["0"])
        self.assertNotRegex(self.page.inner_text("body"), "NaN|undefined")
        self.simulate({"nodes": [nodes("n", 1)], "gangs": [gang(name="x")]})
        self.assertEqual(self.walk_timeline(), ["x, of queue default: 1 task with 8 gpu, from 0s until the end."])
        jobs = "".join(f"{at} {at * 10} 0 100 4 -1 -1 4 100 -1 1 1 1 -1 -1 -1 -1 -1\n" for at in range(1, 9))
        self.open("replay", "swf", self.file("log.swf", jobs), "--processors", "8")
        self.assertEqual(self.figures("#counts")["Finished"], ["8"])

    def test_a_packing_trace_has_its_own_figures_and_keeps_its_warnings(self):
        pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "".join(f"p{at},1000,1,1,500\n" for at in range(8))
        hosts = "sn,cpu_milli,memory_mib,gpu,model\nn,64000,1024,4,T4\n"
        self.open("replay", "openb", self.file("pods.csv", pods), "--nodes", self.file("nodes.csv", hosts), "--runs", "1",
                  "--config", self.file("typo.toml", "queues.default.capability.tpu = 1"))
        self.assertEqual(self.figures("#figures")["GPUs allocated at 100% load"], ["100.00%"])
        expect(self.page.locator("#notes p")).to_have_text([re.compile("`tpu`"), re.compile("means over the seeds")])


class Reading(ReportTest):
    def test_the_legend_explains_each_kind_of_mark_and_each_queue(self):
        self.simulate(reclaim())
        for text in ["kept work", "lost work", "draining", "idle", "whole gang evicted", "part of a gang evicted"]:
            self.shows("#timeline-legend", text)
        expect(self.page.locator("#color-legend span")).to_have_text(["speech", "vision"])

    def test_it_zooms_by_dragging_by_buttons_and_by_the_wheel(self):
        self.simulate(reclaim())
        self.timeline.drag_to(self.timeline, source_position={"x": self.x_of(55.5 / 120), "y": 100},
                              target_position={"x": self.x_of(75.5 / 120), "y": 100})
        self.shows("#period", re.compile(r"From 55m\d+s to 1h15m\d+s"))
        expect(self.page.locator("#gang")).to_be_hidden()
        draining = self.painted("draining")
        self.assertAlmostEqual(draining["right"] - draining["left"], (self.x_of(1.03) - self.x_of(0)) / 2, delta=15)
        self.page.wait_for_url(re.compile("from="))
        self.page.reload()
        self.assertEqual(self.painted("draining"), draining)
        for button, period in [("Whole run", "The whole run"), ("Zoom in", "From 30m54s to 1h32m42s"),
                               ("Later", "From 1h1m48s to 2h3m36s"), ("Zoom out", "The whole run")]:
            self.page.get_by_role("button", name=button).click()
            self.shows("#period", period)
        self.timeline.hover()
        self.page.keyboard.down("Control")
        self.page.mouse.wheel(0, -100)
        self.shows("#period", "From ")

    def test_a_domain_is_shown_alone_even_among_very_many(self):
        self.simulate({"until": "1h", "config": {"topology": {"levels": ["rack"]}},
                       "nodes": [nodes(f"r{at}", 1, rack=f"r{at}") for at in range(70)],
                       "gangs": [gang(name="job", count=70)]})
        self.page.locator("#domain").select_option("rack=r69")
        [only] = self.walk_timeline()
        self.assertIn("8 gpu in rack=r69", only)

    def test_a_search_lists_gangs_by_name_user_and_queue(self):
        self.simulate(reclaim())
        for text, found in [("train", ["train", "pretrain"]), ("éLO", ["pretrain"]), ('"train"', ["train"]),
                            ("LAB", ["pretrain", "sweep"])]:
            self.page.fill("#search", text)
            self.assertEqual([row[0] for row in self.rows("#results")], found)
        self.shows("#found", "2 gangs found")
        self.page.fill("#search", "pretrain")
        self.shows("#eviction-lists", "No evictions matching “pretrain”.")
        self.assertIsNone(self.painted("draining"), "other gangs fade")
        self.page.fill("#search", "nobody")
        self.shows("#results", "No gang, queue or user matches “nobody”.")

    def test_it_works_by_keyboard_alone(self):
        self.simulate(reclaim())
        self.press("/")
        self.page.keyboard.type("sweep\n\n")
        self.shows("#gang", "All 2 tasks evicted for train")
        self.press("Escape")
        expect(self.page.locator("#results button.link")).to_be_focused()
        self.press("Enter", "Shift+Tab", "Enter")
        expect(self.timeline).to_be_focused()
        self.shows("#period", "From 11m")
        self.press("0", "ArrowRight")
        self.shows("#pointed", "sweep, at 1h")
        self.press("ArrowDown", "End")
        self.shows("#pointed", "draining from 1h to 1h10m")
        for key, period in [("+", "From 30m to 1h31m48s"), ("Shift+ArrowRight", "From 45m27s"), ("-", "The whole run")]:
            self.press(key)
            self.shows("#period", period)
        self.press("Enter")
        expect(self.page.locator("#gang-name")).to_have_text("sweep")
        self.press("Escape", "Shift+Tab", "Tab")
        expect(self.timeline).to_be_focused()

    def test_on_a_phone_it_fits_and_the_first_tap_opens_a_gang(self):
        self.page.set_viewport_size({"width": 380, "height": 800})
        self.page.emulate_media(color_scheme="dark")
        self.compare_policies()
        self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), 380)
        self.shoot("report-narrow")
        self.simulate(reclaim())
        self.timeline.tap(position={"x": 150, "y": 100})
        expect(self.page.locator("#gang-name")).to_have_text("pretrain")

    def test_it_prints_whole_in_light_colours_and_within_the_paper(self):
        self.page.emulate_media(color_scheme="dark")
        evictions = sum(of["evictions"] for of in self.compare_policies()[0]["result"]["gangs"].values())
        # This listener runs after the page's own, and so sees what goes to the printer.
        self.page.evaluate("""() => addEventListener("beforeprint", () => {
          const all = (selector) => [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
          const edge = document.body.getBoundingClientRect().right + 1;
          window.printed = {
            evictions: all("#eviction-lists tbody tr").length,
            cutOff: all("table, canvas, li").filter((element) => element.getBoundingClientRect().right > edge).length,
            controls: all("select, input, #zoom-in, .more button").length,
            hasSettings: all("#settings li").length > 0,
            fitsA4: document.body.clientWidth <= 703,
            idle: [...all("#timeline-legend canvas")[3].getContext("2d").getImageData(4, 4, 1, 1).data],
          };
        })""")
        pdf = self.page.pdf(format="A4")
        self.assertEqual(self.page.evaluate("window.printed"), {
            "evictions": evictions, "cutOff": 0, "controls": 0, "hasSettings": True, "fitsA4": True,
            "idle": [0xE4, 0xE8, 0xEE, 255]})
        self.assertGreater(len(re.findall(rb"/Type /Page\b", pdf)), 4)
        expect(self.page.locator("#eviction-lists tbody tr")).to_have_count(10)
        self.assertGreater(self.timeline.bounding_box()["width"], 1200)

    def test_names_are_text(self):
        scenario = {"until": "2h", "config": {"topology": {"levels": [HOSTILE]}, "queues": {HOSTILE: {"weight": 2}}},
                    "nodes": [{"name": HOSTILE, "resources": {"__proto__": 1}, "labels": {HOSTILE: HOSTILE}}],
                    "gangs": [gang(role={"name": HOSTILE, "requests": {"__proto__": 1}}, name=f"<!--{HOSTILE}{at}",
                                   queue=HOSTILE, user=HOSTILE, at=at * HOUR, priority=at) for at in range(2)]}
        self.open("simulate", self.file("<b>.json", json.dumps(scenario)))
        self.shows("#title", "<b>.json")
        self.page.fill("#search", HOSTILE)
        for section in ["facts", "settings", "results", "color-legend", "domain", "waits-by-queue", "longest", "left",
                        "evictions", "usage-table", "shares"]:
            self.page.locator("#color").select_option("queue")
            self.shows(f"#{section}", HOSTILE)
        self.timeline.click(position={"x": 200, "y": 100})
        self.shows("#pointed", f"<!--{HOSTILE}0, of queue {HOSTILE}: 1 task with 1 __proto__ in {HOSTILE}={HOSTILE}")
        self.shows("#gang", f"evicted for <!--{HOSTILE}1")

    def test_an_address_that_makes_no_sense_shows_the_first_view(self):
        self.simulate(reclaim())
        self.page.goto(f"{self.page.url}#resource=none&from=x&to=-1&gang=nobody&domain=q&team=7&search=sweep")
        self.shows("#found", "1 gang found")
        self.shows("#period", "The whole run. A box's height is the gpu")
        expect(self.page.locator("#gang")).to_be_hidden()

    def test_a_large_run_takes_no_more_elements_than_a_small_one_and_its_reasons_add_up(self):
        gangs = [gang(name=f"wave{at}", count=4000, at=at * 60, duration="1h") for at in range(5)]
        self.simulate({"config": {"topology": {"levels": ["ib"]}, "actions": ["allocate"]},
                       "nodes": [nodes(f"n{at}", 500, ib=f"i{at}") for at in range(20)], "gangs": gangs})
        self.shows("#facts", "10,000 nodes")
        self.page.fill("#search", "wave")
        self.shows("#found", "20,000 gangs found")
        self.assertLess(self.page.locator("*").count(), 1500)
        self.shows("#waits-by-reason", "reasons are sampled")
        self.shows("#longest-lists", "These reasons are sampled")
        [[reason, hours]] = self.rows("#waits-by-reason")
        self.assertEqual([reason, hours], ["No room", f"{self.figures('#usage-table')['All'][-1]} h 100%"])
        # One gang is far thinner than a pixel here, and still has to be seen when it is sought.
        self.page.fill("#search", '"wave0-7"')
        self.page.locator("#color").select_option("queue")
        self.assertGreater(self.timeline.evaluate(PIXELS_OF, "#2f6fd0"), 500)
