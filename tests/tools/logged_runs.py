"""Results folders with curves that a test chooses."""

import yaml
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from sparring.checkpoints.folder import file_name
from sparring.metrics.summary import REWARD


def log_session(folder, rewards, *, behavior="Ball", first_step=1000, began=1e9, others=None):
    """An event file, as ML-Agents writes it: a summary every 1,000 steps and 10 seconds. Returns its path."""
    path = folder / file_name(behavior) / f"events.out.tfevents.{began:.0f}.host"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(event_pb2.Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
        for index, reward in enumerate(rewards):
            for tag, value in {
                REWARD: reward,
                **{tag: own[index] for tag, own in (others or {}).items()},
            }.items():
                event = event_pb2.Event(wall_time=began + 10 * (index + 1), step=first_step + 1000 * index)
                event.summary.value.add(tag=tag, simple_value=value)
                writer.write(event.SerializeToString())
    return path


def log_run(folder, rewards, *, seed=0, behavior="Ball", others=None, parameters=None, **settings):
    log_session(folder, rewards, behavior=behavior, others=others)
    configuration = {
        "behaviors": {behavior: settings},
        "env_settings": {"seed": seed},
        "environment_parameters": parameters,
        "checkpoint_settings": {"run_id": folder.name},
    }
    (folder / "configuration.yaml").write_text(yaml.safe_dump(configuration), encoding="utf-8")
    return folder
