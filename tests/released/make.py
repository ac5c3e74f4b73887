"""Store tiny runs as the installed release writes them: `python tests/released/make.py FOLDER`.

Run it once for each release or new format version, into a new folder. A stored folder is never made again or edited.
"""

import contextlib
import sys
from pathlib import Path

import sparring

TINY = {"hidden_units": 4, "num_layers": 1, "normalize": True}
COMMON = {
    "max_steps": 400,
    "summary_freq": 100,
    "hyperparameters": {"batch_size": 32, "buffer_size": 128, "num_epoch": 1},
    "network_settings": TINY,
}
MEMORY = {
    "network_settings": TINY | {"memory": {"sequence_length": 4, "memory_size": 4}},
    "reward_signals": {"extrinsic": {}, "curiosity": {"network_settings": TINY}},
}
SAC = {
    "trainer_type": "sac",
    "hyperparameters": {
        "batch_size": 32,
        "buffer_size": 300,
        "steps_per_update": 50,
        "save_replay_buffer": True,
    },
}
LESSONS = [
    {"name": "near", "value": 2, "completion_criteria": {"behavior": "Drawbridge", "threshold": -9}},
    {"name": "far", "value": 3},
]
RUNS = {
    "memory": ("3DBallHard", MEMORY, {}),
    "sac": ("3DBall", SAC, {}),
    "poca": ("Drawbridge", {"trainer_type": "poca", "max_steps": 1000}, {"reach": {"curriculum": LESSONS}}),
    "self-play": ("Sumo", {"self_play": {"save_steps": 150, "swap_steps": 150, "team_change": 300}}, {}),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    with contextlib.chdir(folder):  # So that the files name no folder of this machine.
        for name, (game, behavior, parameters) in RUNS.items():
            settings = {"default_settings": COMMON | behavior, "environment_parameters": parameters}
            sparring.train(f"builtin:{game}", settings, run_id=name, results_dir=".", seed=3)
            Path(f".{name}.lock").unlink(missing_ok=True)
