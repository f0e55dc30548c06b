"""A Ray cluster of a head and two nodes on 127.0.0.1, in a process of its own."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# Loopback only, closed to others, and with no report to Ray's makers. Ray reads these as it is imported.
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Loopback:
    def __init__(self, process):
        self._process = process
        self.address = self._answer()

    def _answer(self):
        return next(line.split()[1] for line in self._process.stdout if line.startswith("answer "))

    def kill_a_node(self):
        print(file=self._process.stdin, flush=True)
        self._answer()


@contextmanager
def loopback_cluster():
    """The caller's environment must hold ENVIRONMENT. The nodes have a core and a make-believe GPU each."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,
        subprocess.Popen([sys.executable, __file__], cwd=folder, **pipes) as process,
    ):
        yield Loopback(process)


def _serve():
    os.environ["RAY_TMPDIR"] = str(Path.cwd())
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage reports off, this server asks cloud metadata addresses where it is.
    Node.start_api_server = lambda *arguments, **options: None
    common = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "include_log_monitor": False}
    # A dead node is noticed in seconds.
    checks = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    head = {"num_cpus": 0, "no_monitor": True, "_system_config": checks}
    cluster = Cluster(initialize_head=True, head_node_args=head | common)
    try:
        nodes = [cluster.add_node(num_cpus=1, num_gpus=1, **common) for _ in range(2)]
        print("answer", cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(nodes.pop(0), allow_graceful=False)
            print("answer killed", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
