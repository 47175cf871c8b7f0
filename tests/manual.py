"""The shell commands of the README and the tutorial, and a terminal to type them in.

A block of `sh` has commands. In a block of `console` they follow `$ `, each with its whole output, in which `…` stands
for any text. tests/http/test_manual.py runs them, and tests/kube/test_examples.py runs the blocks that need a cluster.
"""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("README.md", "docs/tutorial.md")
TIMEOUT = 60
# How long a server or an agent may take to bring about what a page shows.
PATIENCE = 30
ADDRESS = "http://127.0.0.1:7700"

# The commands that install or build. Each is left to this line of .ci/run.
CI_STEPS = {
    "cargo install --locked --path crates/posse-cli": "cargo install --locked --path crates/posse-cli --debug",
    "cargo test --workspace": "cargo test --workspace --locked",
    "cargo run --example tokio_service": "for example in examples/*.rs; do",
    "pip install .": "target/ci-venv/bin/pip install --quiet --disable-pip-version-check --force-reinstall .",
}
REFUSAL = "echo 'no test runs this: name the step of .ci/run in CI_STEPS' >&2; exit 1"
# Blocks that hold no commands. tests/python runs those of Python.
OTHER_LANGUAGES = {"python", "rust", "toml"}
# These only read, and what they show may take an agent a moment.
REPEATABLE = re.compile(r"posse status\b|cat [^<>]*$")
FENCE = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^ *\2$", re.DOTALL | re.MULTILINE)


@dataclass
class Step:
    command: str
    shown: str | None
    needs_cluster: bool

    @property
    def is_left_to_ci(self) -> bool:
        return self.command in CI_STEPS

    def shows(self, output: str) -> bool:
        if self.shown is None:
            return True
        pattern = re.escape(self.shown.strip()).replace(re.escape("\n…"), "…").replace("…", ".*")
        return bool(re.fullmatch(pattern, output.strip(), re.DOTALL))


def steps_in(page: str) -> list[Step]:
    """Fails for anything that may be a command and would be passed over."""
    prose = FENCE.sub("", page)
    stray = re.search(r"^ *(```|~~~|\$ ).*|(?<=\n\n)( {4}|\t).*", prose, re.MULTILINE)
    assert not stray, f"this is in no fenced block: {stray and stray[0]}"
    steps = []
    for indent, _, language, block in FENCE.findall(page):
        if language in OTHER_LANGUAGES:
            continue
        assert language in ("sh", "console"), f"a block of `{language}` is not run:\n{block}"
        lines = [line.removeprefix(indent) for line in block.splitlines()]
        needs_cluster = any(re.match(r"(\$ )?(kubectl|helm) ", line) for line in lines)
        while lines:
            command = lines.pop(0)
            if language == "console":
                assert command.startswith("$ "), f"this output has no command: {command}"
                command = command.removeprefix("$ ")
            while command.endswith("\\"):
                command += "\n" + lines.pop(0)
            if document := re.search(r"<<'?(\w+)'?$", command):
                end = lines.index(document[1]) + 1
                command, lines = "\n".join([command, *lines[:end]]), lines[end:]
            else:
                command = re.sub(r"(^| +)# [^'\"]*$", "", command)
            shown = []
            while language == "console" and lines and not lines[0].startswith("$ "):
                shown.append(lines.pop(0))
            if command:
                steps.append(Step(command, "\n".join(shown) if language == "console" else None, needs_cluster))
    return steps


def steps_of(page: str) -> list[Step]:
    return steps_in((ROOT / page).read_text(encoding="utf-8"))


class Terminal:
    """One bash, in a temporary folder with the checkout's examples. Of the programs that build or reach a cluster, it
    has only those in `programs`. `posse serve` gets a free port, and until then the other commands have no server."""

    def __init__(self, programs: dict[str, list[str | Path]]) -> None:
        self._home = Path(tempfile.mkdtemp())
        self.folder, commands = self._home / "checkout", self._home / "bin"
        for name in ("config", "examples"):
            shutil.copytree(ROOT / name, self.folder / name)
        commands.mkdir()
        for name in {"cargo", "curl", "docker", "helm", "kubectl", "pip", *programs}:
            script = f'exec {shlex.join(map(str, programs[name]))} "$@"' if name in programs else REFUSAL
            (commands / name).write_text(f"#!/bin/sh\n{script}\n")
            (commands / name).chmod(0o755)
        env = {"PATH": f"{commands}:{os.defpath}", "HOME": str(self._home), "POSSE_SERVER": "http://127.0.0.1:0"}
        self._shell = subprocess.Popen(["bash", "-o", "pipefail"], cwd=self.folder, env=env, text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._typed = 0

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()
        shutil.rmtree(self._home)

    def run(self, step: Step) -> None:
        """Fails unless the command succeeds, and prints what the page shows."""
        is_server = step.command.startswith("posse serve ")
        is_in_background = step.command.endswith("&")
        command = step.command.replace("posse serve ", "posse serve --listen 127.0.0.1:0 ", is_server)
        deadline = time.monotonic() + PATIENCE
        status, log = self._type(command)
        while True:
            output = log.read_text(encoding="utf-8")
            if listening := is_server and re.search(r"listening on (\S+)\n", output):
                self._type(f"export POSSE_SERVER={listening[1]}")
                output = output.replace(listening[1], ADDRESS)
            if status == 0 and step.shows(output) and (listening or not is_server):
                return
            may_change = is_in_background or REPEATABLE.match(command)
            assert may_change and time.monotonic() < deadline, (
                f"$ {step.command}\nexited with {status}, and printed:\n{output}\nThe page shows:\n{step.shown}"
            )
            time.sleep(0.1)
            if not is_in_background:
                status, log = self._type(command)

    def _type(self, command: str) -> tuple[int, Path]:
        """Returns its exit code, and the file that gets its output."""
        self._typed += 1
        log = self._home / f"{self._typed}.log"
        assert self._shell.stdin and self._shell.stdout
        self._shell.stdin.write(f"{{ {command}\n}} >{shlex.quote(str(log))} 2>&1 </dev/null; echo $?\n")
        self._shell.stdin.flush()
        assert select.select([self._shell.stdout], [], [], TIMEOUT)[0], f"$ {command}\ndoes not end"
        status = self._shell.stdout.readline()
        assert status, f"$ {command}\nends the shell"
        return int(status), log
