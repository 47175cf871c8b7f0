"""The README and the tutorial, typed in as they are written, and the links between the pages."""

import re
import sys
import unittest
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from harness import POSSE, ROOT

sys.path.append(str(ROOT / "tests"))
import manual
from manual import CI_STEPS, FENCE, PAGES, Terminal, steps_in, steps_of

ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def follow(steps):
    with closing(Terminal({"posse": [Path(POSSE).resolve()], "python3": [sys.executable]})) as terminal:
        for step in steps:
            if not step.is_left_to_ci and not step.needs_cluster:
                terminal.run(step)


class Commands(unittest.TestCase):
    def test_the_readme(self):
        follow(steps_of("README.md"))

    def test_the_tutorial(self):
        follow(steps_of("docs/tutorial.md"))

    def test_what_is_not_run_here_is_a_step_of_ci(self):
        script = [line for line in (ROOT / ".ci/run").read_text().splitlines() if not line.startswith("#")]
        left = {step.command for page in PAGES for step in steps_of(page) if step.is_left_to_ci}
        self.assertEqual(left, set(CI_STEPS))
        for command, step in CI_STEPS.items():
            self.assertTrue(any(step in line for line in script), f".ci/run lacks `{step}`, for `{command}`")
            if example := re.fullmatch(r"cargo run --example (\w+)", command):
                self.assertTrue((ROOT / f"examples/{example[1]}.rs").exists(), command)

    def test_a_page_that_is_wrong_fails(self):
        check = "```console\n$ posse check config/default.toml\n"
        follow(steps_in(check + "… is valid.\n```\n"))
        pages = {
            check + "It is fine.\n```\n": "is valid",
            check + "```\n": "is valid",
            "```sh\nposse simulate examples/missing.toml\n```\n": "exited with 2",
            "```sh\nposse simulate examples/missing.toml | cat\n```\n": "exited with 2",
            "1. Then:\n   ```sh\n   posse simulat\n   ```\n": "exited with 2",
            "```sh\nposse serve --config missing.toml &\n```\n": "and printed",
            "```sh\ncargo bench\n```\n": "no test runs this",
            "```bash\nposse --help\n```\n": "is not run",
            "```\nposse --help\n```\n": "is not run",
            "Then:\n\n    posse --help\n": "in no fenced block",
        }
        for page, words in pages.items():
            with self.subTest(page), patch.object(manual, "PATIENCE", 1), self.assertRaisesRegex(AssertionError, words):
                follow(steps_in(page))


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links_of(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Pages(unittest.TestCase):
    maxDiff = None

    def test_every_link_leads_to_a_file_and_a_heading(self):
        broken = []
        for page in ALL_PAGES:
            for link in links_of(page):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors_of(target)):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_page(self):
        listed = {link.partition("#")[0] for link in links_of(ROOT / "README.md")}
        self.assertEqual({page.relative_to(ROOT).as_posix() for page in ALL_PAGES} - listed, {"README.md"})

    def test_every_reason_has_its_advice(self):
        """Each is known by its `code`, which is its variant's name in kebab case."""
        advice = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
        for file, enum in (("reason", "Reason"), ("eviction", "NoEviction"), ("excess", "LimitKind")):
            source = (ROOT / f"crates/posse-engine/src/api/{file}.rs").read_text(encoding="utf-8")
            variants = re.findall(r"^    ([A-Z]\w*)", source.split(f"pub enum {enum} {{")[1].split("\n}")[0], re.MULTILINE)
            codes = [re.sub(r"(?<=.)([A-Z])", r"-\1", variant).lower() for variant in variants]
            self.assertTrue(codes)
            self.assertEqual([code for code in codes if f"`{code}`" not in advice], [], enum)
