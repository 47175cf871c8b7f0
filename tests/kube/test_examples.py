"""The tutorial and the examples of docs/kubernetes.md, and the README's use of kubectl, as they are written."""

import json
import re
import shlex
import sys
from contextlib import closing

from harness import POSSE, ROOT, operators, output_of
from harness.manifests import node, nodes
from harness.scene import Suite, expect

sys.path.append(str(ROOT / "tests"))
import manual

suite = Suite()
load_tests = suite.load

EXAMPLES = ROOT / "examples/kubernetes"
PAGE = (ROOT / "docs/kubernetes.md").read_text()


def kubectl(scene, *args):
    args = [ROOT / arg if arg.startswith("examples/") else arg for arg in args]
    return scene.cluster.kubectl(f"--namespace={scene.namespace}", *args)


def replay(scene, file, operator, pods=4):
    """It waits whole while no domain has four nodes, and then starts in the one that does."""
    expect(f"examples/kubernetes/{file}" in PAGE, f"the page links to {file}")
    scene.posse(base=(EXAMPLES / "posse.toml").read_text())
    scene.create(*nodes(a=3, b=3), node("cpu", gpus=0))
    with scene.without("it starts in part", lambda: [seen for seen in scene.ever() if seen.node]):
        made = json.loads(kubectl(scene, "create", "-o", "json", "-f", f"examples/kubernetes/{file}"))
        operator(scene, made["metadata"]["name"])
        scene.until_waiting("", pods, saying="nearest ib domain")
        scene.until_event(made["metadata"]["name"], f"Unschedulable: {made['kind']}/{scene.namespace}/")
    scene.create(node("b3", "b"))
    used = {seen.node for seen in scene.until_running("", pods)}
    expect(used - {"cpu"} == {"b0", "b1", "b2", "b3"}, f"it runs in b, not on {used}")


@suite.story
def the_tutorial_shows_what_it_says(scene):
    """Each line of output in the page is a pattern, in which `…` stands for anything."""
    scene.posse(base=(EXAMPLES / "posse.toml").read_text())
    scene.create(*nodes(a=1))
    tutorial = PAGE.partition("## Tutorial")[2].partition("\n## ")[0]
    steps = re.findall(r"^\$ kubectl (.*)\n((?:[^$`].*\n)*)", tutorial, re.MULTILINE)
    expect(len(steps) >= 6, "the tutorial has its steps")
    for command, shown in steps:
        patterns = [re.escape(" ".join(line.split())).replace("…", ".*") for line in shown.splitlines()]

        def shows(command=command, patterns=patterns):
            output = re.sub(" +", " ", kubectl(scene, *shlex.split(command)))
            return all(re.search(pattern, output) for pattern in patterns)

        scene.until(f"`kubectl {command}` shows {shown}", shows)


@suite.story
def the_readme_previews_a_cluster(scene):
    """No scheduler runs, so a Job's pods are pending in the dump."""
    scene.create(*nodes(a=1))
    kubectl(scene, "apply", "-f", "examples/kubernetes/hello.yaml")
    scene.until("the Job has its pods", lambda: len(scene.ever()) == 3)
    plane = scene.cluster.plane
    programs = {"posse": [POSSE], "kubectl": [plane.bin / "kubectl", f"--kubeconfig={plane.kubeconfig}"]}
    with closing(manual.Terminal(programs)) as terminal:
        for step in (step for page in manual.PAGES for step in manual.steps_of(page) if step.needs_cluster):
            terminal.run(step)
        preview = json.loads(output_of(POSSE, "replay", "kube", terminal.folder / "dump.json", "--output", "json"))
    expect(len(preview["bound"]) == 3, f"the preview binds the three pods: {preview}")
    expect(not scene.bound(""), "the cluster is as it was")


@suite.story
def a_job(scene):
    replay(scene, "job.yaml", lambda *_: None)


@suite.story
def a_job_set(scene):
    replay(scene, "jobset.yaml", operators.job_set)


@suite.story
def a_leader_worker_set(scene):
    replay(scene, "leaderworkerset.yaml", operators.leader_worker_set)


@suite.story
def a_pytorch_job(scene):
    replay(scene, "pytorchjob.yaml", operators.pytorch_job)


@suite.story
def a_ray_cluster(scene):
    replay(scene, "raycluster.yaml", operators.ray_cluster, pods=5)


@suite.story
def a_job_that_kueue_admits(scene):
    replay(scene, "kueue.yaml", lambda scene, name: scene.patch("Job", name, {"spec": {"suspend": False}}))
