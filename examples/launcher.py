"""Runs jobs on this machine's GPUs, with posse embedded: `python launcher.py FOLDER GPUS`.

Each FOLDER/*.json is a gang whose annotation `command` is run for each task. It exits when all have ended.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import posse

# The shell kills the task's processes once its input closes, so none outlives this program, even after a crash.
WATCHED = 'exec 3<&0; (trap "" TERM; read -r _ <&3; kill -9 0) & exec sh -c "$0" </dev/null'
Run = tuple[str, str, int]


def run_of(task: posse.Json) -> Run:
    return task["gang"], task["name"], task["placement"]


def start(task: posse.Json, command: str) -> subprocess.Popen[bytes]:
    gpus = ",".join(map(str, task.get("devices", {}).get("gpu", [])))
    env = os.environ | {"CUDA_VISIBLE_DEVICES": gpus, "RANK": str(task["index"])}
    return subprocess.Popen(["sh", "-c", WATCHED, command], env=env, stdin=subprocess.PIPE, start_new_session=True)


def main(folder: Path, gpus: int) -> None:
    state, processes = folder / "posse.saved", dict[Run, subprocess.Popen[bytes]]()
    told_to_stop: dict[Run, float] = {}
    with posse.Posse(restore=state.read_text() if state.exists() else None) as scheduler:
        scheduler.put_nodes({"name": "here", "resources": {"gpu": gpus}})
        while True:
            jobs = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
            scheduler.submit(*jobs)
            for run, process in [(run, process) for run, process in processes.items() if process.poll() is not None]:
                processes.pop(run).communicate()
                if told_to_stop.pop(run, None):
                    scheduler.release(*run)
                elif process.returncode == 0:
                    scheduler.finish(*run)
                else:
                    scheduler.fail(*run, message=f"exit code {process.returncode}")
            gangs = scheduler.gangs()
            state.with_suffix(".new").write_text(scheduler.save())
            state.with_suffix(".new").replace(state)
            running = {run_of(task): task for gang in gangs for task in gang["tasks"]}
            for run in processes.keys() - running.keys():
                if run not in told_to_stop:
                    told_to_stop[run] = time.monotonic() + scheduler.spec(run[0]).get("grace", 30)
                    os.killpg(processes[run].pid, signal.SIGTERM)
                elif time.monotonic() > told_to_stop[run]:
                    os.killpg(processes[run].pid, signal.SIGKILL)
            for run in {run_of(task) for gang in gangs for task in gang["draining"]} - processes.keys():
                scheduler.release(*run)
            for run in running.keys() - processes.keys() if not told_to_stop else ():
                processes[run] = start(running[run], scheduler.spec(run[0])["annotations"]["command"])
            if not processes and all("ended" in gang for gang in gangs):
                return print(*(f"{gang['name']} {gang['state']}" for gang in gangs), sep="\n")
            time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
