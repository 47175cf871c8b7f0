"""One `posse kube` process, started with the arguments and the token of the chart's Deployment."""

import atexit
import os
import subprocess
import tempfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from control_plane import HOST, free_ports, write_kubeconfig

from . import POSSE
from .cluster import HOME, Cluster


class Replica:
    def __init__(self, cluster: Cluster, port: int, config: str, config_name: str, flags: list[str]) -> None:
        """`flags` replace the chart's flags of the same name."""
        self.dir = Path(tempfile.mkdtemp(prefix="posse-", dir=cluster.plane.dir))
        self._container = cluster.container
        self._config = self.dir / config_name
        self.set_config(config)
        kubeconfig = self.dir / "kubeconfig"
        write_kubeconfig(kubeconfig, port, cluster.cert, cluster.token, HOME)
        [self._health_port] = free_ports(1)
        flags = [f"--kubeconfig={kubeconfig}", f"--config={self._config}", f"--health={HOST}:{self._health_port}",
                 *flags]
        replaced = {flag.partition("=")[0] for flag in flags}
        kept = [arg for arg in self._container["args"] if arg.partition("=")[0] not in replaced]
        env = {variable["name"]: variable.get("value", "") for variable in self._container["env"]}
        # A proxy from the environment would take requests off loopback.
        env |= {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        with (self.dir / "log").open("wb") as log:
            self.process = subprocess.Popen([POSSE, *kept, *flags], stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, env=env)
        self.stopped = False
        atexit.register(self.kill)  # An interrupted test runs no cleanups.

    def set_config(self, text: str) -> None:
        """Swap a symbolic link, as the kubelet does when a ConfigMap changes."""
        version = Path(tempfile.mkdtemp(dir=self.dir))
        (version / "data").write_text(text)
        (version / "link").symlink_to(version / "data")
        (version / "link").replace(self._config)

    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def passes(self, probe: str) -> bool:
        """Whether the Deployment's `livenessProbe` or `readinessProbe` would pass."""
        try:
            return self.on_health_port(self._container[probe]["httpGet"]["path"])[0] == 200
        except OSError:
            return False

    def on_health_port(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection(HOST, self._health_port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def terminate(self) -> int:
        self.stopped = True
        self.process.terminate()
        return self.process.wait(30)

    def kill(self) -> None:
        self.stopped = True
        self.process.kill()
        self.process.wait()
