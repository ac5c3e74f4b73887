"""On a cluster of two nodes: train while one is killed and another added, then sweep. Prints what it saw as JSON.

Run it `isolated`, in a folder that holds config.yaml.
"""

import json
import subprocess
import sys
from pathlib import Path

import psutil
from ray.cluster_utils import Cluster

from tests.fake_unity.launcher import write_player

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20}


def players():
    """Those that run from this folder, wherever in the process tree."""
    here = str(Path.cwd())
    everyone = psutil.process_iter(["cmdline"])
    return [
        each
        for each in everyone
        if "--mlagents-port" in (words := each.info["cmdline"] or []) and here in str(words)
    ]


def read_until(run, *wanted):
    lines, wanted = [], list(wanted)
    while wanted:
        lines.append(run.stdout.readline())
        assert lines[-1], f"The run ended before it said {wanted}:\n{''.join(lines)}"
        wanted = [text for text in wanted if text not in lines[-1]]
    return "".join(lines)


def main():
    cluster, seen = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False}), {}
    doomed = cluster.add_node(**NODE)
    flags = ["config.yaml", "--workers=2", f"--ray={cluster.address}", f"--env={write_player(Path.cwd())}"]
    try:
        command = [sys.executable, "-m", "sparring", "train", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
            log = read_until(run, "Worker 0 is playing", "Worker 1 is playing")
            seen["players at first"] = len(before := players())
            cluster.remove_node(doomed, allow_graceful=False)
            log += read_until(run, "has failed") + read_until(run, "Step:")
            seen["players lost"] = len(psutil.wait_procs(before, 0.1)[0])
            cluster.add_node(**NODE)
            log += read_until(run, "is playing")
            seen |= {"log": log + run.stdout.read(), "status": run.wait()}
        seen["players left"] = len(psutil.wait_procs(players(), 5)[1])
        sweep = ["--trials=3", "--seeds=1", "--steps=300"]
        seen["sweep"] = subprocess.run([sys.executable, "-m", "sparring", "sweep", *flags, *sweep]).returncode
    finally:
        cluster.shutdown()
    Path("seen.json").write_text(json.dumps(seen), encoding="utf-8")


if __name__ == "__main__":
    main()
