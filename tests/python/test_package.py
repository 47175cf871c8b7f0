"""The Python package, as it is installed."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import pandas
import posse

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 30
NODES = {"name": "n", "count": 2, "resources": {"gpu": 8}}


def gang(name, gpu=8, replicas=1, **keys):
    return {"name": name, "roles": [{"name": "worker", "replicas": replicas, "requests": {"gpu": gpu}}], **keys}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=TIMEOUT, check=False, **options)


class Blocking(unittest.TestCase):
    def start(self, *args, **options):
        scheduler = self.enterContext(posse.Posse(*args, **options))
        scheduler.put_nodes(NODES)
        return scheduler

    def test_a_forecast_a_what_if_and_a_window(self):
        scheduler = self.start(manual_clock=True)
        scheduler.submit(*(gang(name, replicas=2, estimate="1h") for name in ("runs", "first", "second")))
        scheduler.idle()
        self.assertEqual([(of["gang"], of["expected_start"]) for of in scheduler.forecast()["gangs"]], [("first", 3600), ("second", 7200)])
        answer = scheduler.what_if(nodes_for={"gang": "second", "like": "n-0", "by": "1h"})
        self.assertEqual((answer["nodes_needed"], len(scheduler.nodes())), (2, 2))
        window = {"node": "n-0", "from": 9000, "until": 20000}
        scheduler.apply({"action": "maintain", **window})
        self.assertEqual((scheduler.maintenance(), scheduler.status("second")["expected_start"]), ([window | {"nodes": 1, "gangs": []}], 20000))
        with self.assertRaisesRegex(posse.PosseError, "nodes_like"):
            scheduler.what_if(nodes_lik=[])

    def test_named_devices_are_granted_and_a_scale_up_adds_more(self):
        devices = [{"name": "part", "count": 2, "resource": "gpu", "amount": 0.5}]
        with posse.Posse({"node_templates": {"mig": {"devices": devices}}}) as scheduler:
            scheduler.put_nodes({"name": "n", "devices": devices})
            role = {"name": "worker", "devices": [{"resource": "gpu", "amount": 0.5}]}
            scheduler.submit({"name": "one", "roles": [role]}, {"name": "four", "roles": [role | {"replicas": 4}]})
            self.assertEqual([grant["device"] for grant in scheduler.placed("one")[0]["grants"]], ["part-0"])
            [needed] = scheduler.scale_up()["gangs"]
            self.assertEqual((needed["gang"], needed["nodes"][0]["count"]), ("four", 2))

    def test_a_gang_is_placed_saved_restored_and_counted(self):
        first = self.start({"queues": {"team": {}}}, manual_clock=True)
        first.submit(gang("job", replicas=2, queue="team", user="ada"), gang("next", after=["job"]))
        self.assertEqual([task["node"] for task in first.placed("job")], ["n-0", "n-1"])
        self.assertEqual(first.status("next")["reason"], "waiting for job to finish")
        second = self.start(restore=first.save(), manual_clock=True)
        events = second.events("placed")
        second.apply({"action": "advance-clock", "time": "2h"})
        second.finish("job")
        self.assertEqual(events.next(TIMEOUT)["gang"], "next")
        self.assertEqual(second.usage("user"), [{"user": "ada", "gangs": 1, "wait_hours": 0, "gpu_hours": 32, "lost_gpu_hours": 0}])
        self.assertEqual((second.placed("job"), second.spec("next")["retries"]), ([], 3))

    def test_errors_name_their_field_and_change_nothing(self):
        scheduler = self.start()
        scheduler.submit(gang("job"))
        endless = {}
        endless["annotations"] = endless
        for error, words, call in [
            (posse.InvalidError, r"gangs\[1\]\.roles\[0\]\.requests\.gpu", lambda: scheduler.submit(gang("a"), gang("b", gpu="lots"))),
            (posse.InvalidError, "did you mean `cancel`", lambda: scheduler.apply({"action": "cancle", "gang": "job"})),
            (posse.InvalidError, "did you mean `placed`", lambda: scheduler.events("place")),
            (posse.InvalidError, "nested over", lambda: scheduler.submit(endless)),
            (posse.InvalidError, "cannot restore", lambda: posse.Posse(restore="{}")),
            (posse.InvalidError, "missing.toml", lambda: posse.Posse(Path("missing.toml"))),
            (posse.ConflictError, "taken", lambda: scheduler.submit(gang("job", gpu=1))),
            (posse.UnknownGangError, "`a`", lambda: scheduler.status("a")),
        ]:
            self.assertRaisesRegex(error, words, call)

    def test_a_wait_releases_the_gil_and_a_timeout_loses_nothing(self):
        scheduler = self.start()
        events = scheduler.events("submitted")
        self.assertRaises(TimeoutError, events.next, 0.01)
        threading.Timer(0.05, lambda: (scheduler.submit(gang("job")), scheduler.close())).start()
        self.assertEqual([event["gang"] for event in events], ["job"])
        self.assertRaises(posse.StoppedError, scheduler.gangs)

    def test_a_filter_runs_on_its_own_thread_and_is_asked_again_when_invalidated(self):
        sick, threads = {"n-0": "XID 79"}, set()

        def healthy(task, nodes):
            threads.add(threading.get_ident())
            return {node["name"]: sick[node["name"]] for node in nodes if node["name"] in sick and task["requests"]["gpu"]}

        scheduler = self.start(filters={"healthy": healthy})
        scheduler.submit(gang("job", replicas=2))
        scheduler.idle()
        self.assertIn("1 refused: XID 79 (healthy)", scheduler.status("job")["reason"])
        sick.clear()
        scheduler.apply({"action": "invalidate", "plugin": "healthy"})
        self.assertEqual(len(scheduler.placed("job", TIMEOUT)), 2)
        self.assertEqual(len(threads - {threading.get_ident()}), 1)

    def test_a_filter_that_raises_holds_its_gangs_and_says_why(self):
        scheduler = self.start(filters={"broken": lambda task, nodes: 1 / 0})
        scheduler.submit(gang("job"))
        scheduler.idle()
        self.assertIn("ZeroDivisionError", scheduler.status("job")["reason"])

    def test_ctrl_c_ends_a_wait_and_an_open_runtime_lets_python_exit(self):
        done = python("import posse, signal; s = posse.Posse(filters={'f': lambda t, n: None})\n"
                      "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1)\n"
                      "try: s.events().next()\nexcept KeyboardInterrupt: print('interrupted')")
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "interrupted\n", ""))


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def test_many_tasks_wait_at_once_without_threads(self):
        async def run(scheduler, name):
            await scheduler.submit(gang(name))
            [task] = await scheduler.placed(name)
            await scheduler.finish(name, placement=task["placement"])
            return threading.active_count()

        async with posse.AsyncPosse() as scheduler:
            await scheduler.put_nodes(NODES)
            threads = await asyncio.wait_for(asyncio.gather(*(run(scheduler, f"g{at}") for at in range(200))), TIMEOUT)
            self.assertLess(max(threads), 5)
            self.assertEqual({of["state"] for of in await scheduler.gangs()}, {"finished"})

    async def test_a_cancelled_wait_loses_no_event(self):
        async with posse.AsyncPosse() as scheduler:
            events = await scheduler.events("submitted")
            for at in range(50):
                wait = asyncio.create_task(events.next())
                await asyncio.sleep(0)
                await scheduler.submit(gang(f"g{at}"))
                wait.cancel()
                [event] = await asyncio.gather(wait, return_exceptions=True)
                event = event if isinstance(event, dict) else await events.next()
                self.assertEqual(event["gang"], f"g{at}")
        self.assertEqual([event async for event in events], [])


class Simulate(unittest.TestCase):
    def test_pandas_takes_each_table_as_it_is(self):
        scenario = {"nodes": [NODES], "gangs": [gang("low", replicas=2, duration="2h"), gang("high", priority=1, at="1h", duration="1h")]}
        result = posse.simulate(scenario)
        gangs = pandas.DataFrame(result.gangs).set_index("gang")
        self.assertEqual(gangs.waited.to_dict(), {"low": 3600, "high": 0})
        self.assertEqual(pandas.DataFrame(result.events).query("type == 'evicted'").taker.tolist(), ["high"] * 2)
        self.assertEqual(pandas.DataFrame(result.usage)[["gpu_hours", "lost_gpu_hours"]].sum().tolist(), [56, 16])
        self.assertEqual(pandas.DataFrame(result.resources).lost_hours.tolist(), [16])

    def test_it_takes_files_and_filters(self):
        refuse_all = {"none": lambda task, nodes: {node["name"]: "no" for node in nodes}}
        result = posse.simulate(ROOT / "examples/infiniband.toml", ROOT / "config/infiniband.toml", filters=refuse_all)
        self.assertEqual((len(result.gangs), result.events), (3, []))
        self.assertRaisesRegex(posse.InvalidError, "did you mean `nodes`", posse.simulate, {"node": []})


class Examples(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_the_examples_of_the_docs_run_outside_the_checkout(self):
        for page in ("README.md", "docs/python.md"):
            examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
            self.assertTrue(examples)
            for code in examples:
                done = python(code, cwd=self.folder)
                self.assertEqual(done.returncode, 0, code + done.stderr)

    def test_the_launcher_runs_jobs_through_a_failure_an_eviction_and_a_restart(self):
        log = self.folder / "log"
        log.touch()

        def add(name, command, **keys):
            (self.folder / "new").write_text(json.dumps(gang(name, 1, annotations={"command": command}, **keys)))
            (self.folder / "new").rename(self.folder / f"{name}.json")

        def launch():
            command = [sys.executable, ROOT / "examples/launcher.py", ".", "1"]
            launcher = self.enterContext(subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True))
            self.addCleanup(launcher.kill)
            return launcher

        def until_log(*words):
            deadline = time.monotonic() + TIMEOUT
            while log.read_text().split() != list(words):
                self.assertLess(time.monotonic(), deadline, log.read_text())
                time.sleep(0.02)

        wait = "until test -e done; do sleep 0.05; done"
        add("broken", "echo broken >>log; false", retries=0)
        add("low", f"trap 'echo stopped >>log; exit 1' TERM; echo low >>log; {wait}")
        launcher = launch()
        until_log("broken", "low")
        add("high", f"echo high >>log; {wait}; echo high-done >>log", priority=1)
        until_log("broken", "low", "stopped", "high")
        launcher.kill()
        launcher = launch()
        until_log("broken", "low", "stopped", "high", "high")
        (self.folder / "done").touch()
        self.assertEqual(launcher.communicate(timeout=TIMEOUT)[0], "broken failed\nlow finished\nhigh finished\n")
        until_log("broken", "low", "stopped", "high", "high", "high-done", "low")
