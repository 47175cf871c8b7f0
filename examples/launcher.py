"""Runs jobs on this machine's GPUs, with posse embedded: `python launcher.py FOLDER GPUS`.

Each FOLDER/*.json is a gang whose annotation `command` is run for each task. It exits when all have ended.
"""

import json
import sys
import time
from pathlib import Path

import posse
from process import Process

Run = tuple[str, str, int]


def run_of(task: posse.Json) -> Run:
    return task["gang"], task["name"], task["placement"]


def start(task: posse.Json, spec: posse.Json) -> Process:
    gpus = ",".join(map(str, task.get("devices", {}).get("gpu", [])))
    variables = {"CUDA_VISIBLE_DEVICES": gpus, "RANK": str(task["index"])}
    return Process(spec["annotations"]["command"], variables, spec.get("grace", 30))


def main(folder: Path, gpus: int) -> None:
    state, processes = folder / "posse.saved", dict[Run, Process]()
    with posse.Posse(restore=state.read_text() if state.exists() else None) as scheduler:
        scheduler.put_nodes({"name": "here", "resources": {"gpu": gpus}})
        while True:
            scheduler.submit(*(json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))))
            for run, process in [(run, process) for run, process in processes.items() if process.has_ended()]:
                processes.pop(run).close()
                if process.kill_at is not None:
                    scheduler.release(*run)
                elif process.shell.returncode == 0:
                    scheduler.finish(*run)
                else:
                    scheduler.fail(*run, message=f"exit code {process.shell.returncode}")
            gangs = scheduler.gangs()
            state.with_suffix(".new").write_text(scheduler.save())
            state.with_suffix(".new").replace(state)
            running = {run_of(task): task for gang in gangs for task in gang["tasks"]}
            stopping = processes.keys() - running.keys()
            for run in stopping:
                processes[run].stop()
            for run in {run_of(task) for gang in gangs for task in gang["draining"]} - processes.keys():
                scheduler.release(*run)
            # A task that is stopping may still have the GPUs of a new one.
            for run in running.keys() - processes.keys() if not stopping else ():
                processes[run] = start(running[run], scheduler.spec(run[0]))
            if not processes and all("ended" in gang for gang in gangs):
                return print(*(f"{gang['name']} {gang['state']}" for gang in gangs), sep="\n")
            time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
