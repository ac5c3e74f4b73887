"""Show that a change leaves training as it was: short seeded runs, and a digest of every weight that they saved.

    python benchmarks/same_weights.py --save before.json        # before the change
    python benchmarks/same_weights.py --against before.json     # after it, on the same machine

Name some runs to train only those. It uses the public API alone, so it runs on any release.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import sparring

SMALL = {"hidden_units": 16, "normalize": True}
MEMORY = SMALL | {"memory": {"sequence_length": 8, "memory_size": 8}}
ON_POLICY = {"batch_size": 64, "buffer_size": 256}
SAC = {"trainer_type": "sac", "hyperparameters": {"batch_size": 32, "steps_per_update": 20, "n_step": 2}}
REWARD_MODELS = {name: {"network_settings": SMALL} for name in ("extrinsic", "curiosity", "rnd")}
SELF_PLAY = {"save_steps": 300, "swap_steps": 200, "team_change": 600}

# By name: the game, the behavior's settings, and the run's.
RUNS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "ppo": ("builtin:3DBall", {}, {}),
    "ppo-tuned": ("builtin:3DBall", {"hyperparameters": {}, "max_steps": 4000}, {"preset": "tuned"}),
    "ppo-wide": (
        "builtin:3DBall",
        {
            "hyperparameters": {"batch_size": 1024, "buffer_size": 1024},
            "network_settings": {"hidden_units": 256},
        },
        {},
    ),
    "ppo-memory": ("builtin:Hallway", {"network_settings": MEMORY}, {}),
    "ppo-camera": ("builtin:GridWorld", {"max_steps": 600}, {}),
    "ppo-rewards": ("builtin:Basic", {"reward_signals": REWARD_MODELS}, {}),
    "ppo-screen": ("builtin:MoveToBeacon", {"max_steps": 300}, {}),
    "ppo-gym": ("gym:CartPole-v1", {"hyperparameters": ON_POLICY | {"shared_critic": True}}, {}),
    "poca": ("builtin:Drawbridge", {"trainer_type": "poca"}, {}),
    "sac": ("builtin:3DBall", SAC, {}),
    "sac-memory": ("builtin:Hallway", SAC | {"network_settings": MEMORY, "max_steps": 600}, {}),
    "sac-rewards": ("builtin:Basic", SAC | {"reward_signals": REWARD_MODELS, "max_steps": 600}, {}),
    "a3c": ("builtin:3DBall", {"trainer_type": "a3c", "hyperparameters": {"workers": 1}}, {}),
    "self-play": ("builtin:Sumo", {"self_play": SELF_PLAY}, {}),
    "self-play-poca": ("builtin:Sumo", {"trainer_type": "poca", "self_play": SELF_PLAY}, {}),
}


def tensors(state: Any) -> Iterator[torch.Tensor]:
    if isinstance(state, torch.Tensor):
        yield state
    elif isinstance(state, dict):
        for key in sorted(state):
            yield from tensors(state[key])


def digest(name: str) -> str:
    env, behavior, run = RUNS[name]
    common = {"max_steps": 2000, "hyperparameters": ON_POLICY, "network_settings": SMALL}
    total = hashlib.sha256()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"default_settings": common | behavior, "torch_settings": {"device": "cpu"}, **run}
        result = sparring.train(env, settings, results_dir=folder, seed=7, verbose=False)
        for path in sorted(result.folder.glob("*/checkpoint.pt")):
            saved = torch.load(path, weights_only=True)
            for tensor in tensors({"policy": saved["policy"], "learner": saved["learner"]}):
                total.update(tensor.numpy().tobytes())
    return total.hexdigest()[:16]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    asked = parser.parse_args()
    before = json.loads(asked.against.read_text("utf-8")) if asked.against else {}
    now = {}
    for name in asked.runs:
        now[name] = digest(name)
        verdict = "" if not asked.against else "same" if before.get(name) == now[name] else "DIFFERENT"
        print(f"{name:16}{now[name]}  {verdict}", flush=True)
    if asked.save:
        asked.save.write_text(json.dumps(now, indent=2), "utf-8")
    return int(bool(asked.against) and any(before.get(name) != value for name, value in now.items()))


if __name__ == "__main__":
    sys.exit(main())
