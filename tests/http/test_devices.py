"""Named devices, through the routes and over a crash."""

from harness import ServeTest

GPUS = [{"name": model, "resource": "gpu", "attributes": {"model": model}} for model in ("a100", "h100")]


def wanting(name, **request):
    return {"name": name, "roles": [{"name": "worker", "devices": [{"resource": "gpu", **request}]}]}


class Devices(ServeTest):
    def held(self, server, name):
        tasks = self.until(f"{name} to run", lambda: server.gang(name)["tasks"])
        return [grant["device"] for task in tasks for grant in task["grants"]]

    def test_a_task_has_its_device_after_a_crash_and_its_agent_is_told(self):
        server = self.start()
        server.batch(nodes=[{"name": "n",  "devices": GPUS}],
                     gangs=[wanting("picky", selector={"model": "h100"})])
        self.assertEqual(self.held(server, "picky"), ["h100"])
        server.kill()
        server = self.start()
        server.batch(gangs=[wanting("any"), wanting("late")])
        self.assertEqual([self.held(server, name) for name in ("picky", "any")], [["h100"], ["a100"]])
        lease = server.ok("PUT", "/v1/nodes/n/lease", {"length": "30s", "running": []})
        self.assertEqual({of["gang"]: of["grants"][0]["device"] for of in lease["run"]}, {"picky": "h100", "any": "a100"})
