"""A Ray cluster on loopback, in a process of its own that takes orders on its standard input."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# Single-machine mode and no statistics keep Ray from contacting anything beyond this machine.
LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


class Cluster:
    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.mark = f"HOME={home}".encode()
        self.environment = {n: v for n, v in os.environ.items() if not n.startswith("RAY_AUTH")}
        self.environment |= LOOPBACK_ONLY | {"HOME": str(home), "RAY_AUTH_MODE": "token"}
        # As docs/clusters.md has it: the head makes a token, and each process is given that one.
        make_token = [Path(sys.executable).with_name("ray"), "get-auth-token", "--generate"]
        made = subprocess.run(make_token, env=self.environment, capture_output=True, check=True)
        (home / ".ray" / "auth_token").unlink()
        self.environment["RAY_AUTH_TOKEN"] = made.stdout.decode()
        self.process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # The nodes have neither the driver's files nor its cache.
            cwd=home,
            env=self.environment | {"AUTOTUNE_CACHE": str(home / "binaries")},
        )
        self.address = self.order("address")

    def order(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        answers = (line for line in self.process.stdout if line.startswith("answer "))
        return json.loads(next(answers).removeprefix("answer "))

    def children(self):
        """The processes in this cluster that run candidates, each with the worker that owns it."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (
                    b"autotune.measure.child" in (folder / "cmdline").read_bytes()
                    and self.mark in (folder / "environ").read_bytes()
                ):
                    parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
                    found.append((int(folder.name), int(parent)))
        return found

    def close(self):
        self.process.communicate(timeout=60)


def serve():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    Node.start_api_server = lambda *_, **__: None  # it would ask cloud metadata addresses
    common = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
    health = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 3,
    }
    cluster = Cluster(
        True,
        head_node_args={"num_cpus": 0, "_system_config": health, **common},
    )
    nodes = {}
    for line in sys.stdin:
        match json.loads(line):
            case ["add", name, options]:
                nodes[name] = cluster.add_node(**options, **common)
            case ["kill", name]:
                cluster.remove_node(nodes.pop(name), allow_graceful=False)
        print("answer", json.dumps(cluster.address), flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    serve()
