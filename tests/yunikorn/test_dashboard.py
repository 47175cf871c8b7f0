"""The dashboard under `posse yunikorn`, in a browser."""

import json
import sys
from pathlib import Path

from harness import YunikornTest, leaf, partition
from playwright.sync_api import expect

sys.path.append(str(Path(__file__).parents[1] / "browser"))
from chromium import BrowserTest


class Dashboard(BrowserTest, YunikornTest):
    def test_it_waits_for_a_resource_manager_and_shows_each_partition(self):
        self.launch("--http", "127.0.0.1:0")
        out = self.directory / "stdout"
        self.page.goto("http://" + self.until("the address", lambda: out.read_text().partition("dashboard on http://")[2].strip()))
        self.shows("#stale", "waiting for a resource manager")

        self.register(json.dumps({"partitions": [partition(leaf("a")), partition(leaf("z"), name="gpu")]}))
        self.open("Node", "Application", "Allocation")
        self.add_node("n", 4)
        self.submit("app")
        self.ask("app-0", size=3)
        self.until_placed("app")
        self.ask("app-1", size=3)
        self.shows("#summary", "1 gang running · 1 waiting")
        expect(self.page.locator("#stale")).to_be_hidden()
        self.page.get_by_role("link", name="1 gang running").click()
        self.page.locator("#gangs li", has_text="running").locator("> a").click()
        self.shows("#details", "Started with 1 task")

        self.page.locator("#partition").select_option("gpu")
        self.page.reload()
        self.shows("#queues", "root.z")
        expect(self.page.locator("#details")).to_be_hidden()
