"""The dashboard under `posse kube`, in a browser."""

import sys
from pathlib import Path

from harness.case import KubeTest
from harness.objects import gang, nodes

sys.path.append(str(Path(__file__).parents[1] / "browser"))
from chromium import BrowserTest


class Dashboard(BrowserTest, KubeTest):
    def test_it_shows_room_a_waiting_gang_and_the_past_of_a_running_one(self):
        self.create(nodes("n", 2), gang("first", 1, gpu=8))
        replica = self.start("", "--http=127.0.0.1:0")
        self.until_bound("first")
        self.create(gang("second", 2, gpu=8))
        self.until_waiting("second-0")
        self.page.goto("http://" + replica.log().partition("dashboard on http://")[2].split()[0])
        self.shows("#summary", "8 of 16 nvidia.com/gpu in use")
        self.shows("#gangs", "holds 1 of 2 tasks")
        self.shows("#timeline", "no start in sight")
        self.shows("#usage", "nvidia.com/gpu-hours")
        self.page.locator("#search").fill("FIRST")
        # The name of a gang has its namespace and a slash.
        self.page.locator("#gangs li > a", has_text="first").click()
        self.shows("#details", "Started")
        self.page.reload()
        self.shows("#details", "first-0")
