"""What `preset: auto` gives a behavior that has opponents. docs/self-play.md has the reasons."""

import math
from typing import Any

from sparring.config.behavior import RANDOM_BASELINE, BehaviorSettings, SelfPlaySettings
from sparring.spec import BehaviorSpec, SensorKind

TIME_HORIZON = 1000

# A long run takes larger updates, whose noise would otherwise be its exploitability. Convolutions need many.
_UPDATES, _LEAST_BUFFER, _MOST_BUFFER, _MOST_BOARD_BUFFER = 128, 2048, 16_384, 4096
_UNITS, _RATE_A_STEP = 128, 1.8e-7  # the learning rate at that width, for each step of the buffer
_BETA, _FINAL_BETA, _CONTINUOUS_BETA = 0.15, 0.04, 0.01

_TURNS, _SWAPS_A_TURN = 20, 50
_SHORTEST_TURN = 2000  # steps
_OWN_KEYS = {"opponents": [RANDOM_BASELINE], "opponent_ratio": 0.05, "simultaneous_ratio": 0.85}
# With one of these, ML-Agents' schedule has been asked for, and phases would change what it means.
_SCHEDULE_KEYS = {"team_change", "play_against_latest_model_ratio"}


def hidden_units(settings: BehaviorSettings, spec: BehaviorSpec) -> int:
    """A long run has the steps to tell rare situations apart, and needs the units for it."""
    return _UNITS * (2 if _buffer_size(settings, spec) > _MOST_BOARD_BUFFER else 1)


def hyperparameters(settings: BehaviorSettings, spec: BehaviorSpec) -> dict[str, Any]:
    """Those of PPO or POCA."""
    buffer, board = _buffer_size(settings, spec), any(each.board for each in spec.sensors)
    narrowness = _UNITS / max(settings.network_settings.hidden_units, _UNITS)
    values = {
        "buffer_size": buffer,
        "batch_size": min(buffer // 8, 1024),
        "num_epoch": 4,
        "learning_rate": round(_RATE_A_STEP * buffer * narrowness, 5),
        "lambd": 0.9,
        "beta": _CONTINUOUS_BETA if spec.continuous else _BETA,
        "magnet": round(_LEAST_BUFFER / buffer, 2),
        "epsilon": round(max(0.2 * math.sqrt(_LEAST_BUFFER / buffer), 0.1), 2),
        "normalize_values": True,
    }
    if not (board or spec.continuous):  # What is hidden is guarded by chance. A board seldom hides much.
        values["final_beta"] = _FINAL_BETA
    return values | ({} if settings.traits.group_credit else {"shared_critic": True})


def with_league(settings: BehaviorSettings) -> BehaviorSettings:
    """With the keys of `self_play` that were not written, and with checkpoints from all along the run."""
    given = settings.self_play or SelfPlaySettings()
    written = given.model_dump(exclude_unset=True)
    turn = max(settings.max_steps // _TURNS, _SHORTEST_TURN)
    own: dict[str, Any] = {"save_steps": turn, "team_change": turn, "swap_steps": turn // _SWAPS_A_TURN}
    if not written.keys() & _SCHEDULE_KEYS:
        own |= _OWN_KEYS
    if "opponents" in written:  # The small share is for measuring. These are there to be learned from.
        own.pop("opponent_ratio", None)
    changes: dict[str, Any] = {"self_play": SelfPlaySettings(**own | written)}
    if (
        settings.checkpoint_interval == BehaviorSettings().checkpoint_interval
        and settings.keep_checkpoints > 0
    ):
        spaced = max(settings.max_steps // settings.keep_checkpoints, 1)
        changes["checkpoint_interval"] = min(spaced, settings.checkpoint_interval)
    return settings.model_copy(update=changes)


def describe_league(league: SelfPlaySettings) -> str:
    fixed = ", ".join(league.opponents)
    if league.only_fixed:
        return f"Opponents: {fixed}. Each team learns in turn, for {league.team_change:,} steps."
    parts = [f"{league.opponent_ratio:.0%} against {fixed}"] * bool(fixed)
    parts += [f"{league.simultaneous_ratio:.0%} of the rest with all teams learning"] * bool(
        league.simultaneous_ratio
    )
    return f"Self-play: turns of {league.team_change:,} steps{''.join(f', {each}' for each in parts)}."


def _buffer_size(settings: BehaviorSettings, spec: BehaviorSpec) -> int:
    plain = all(each.kind is SensorKind.VECTOR and not each.board for each in spec.sensors)
    return min(
        max(settings.max_steps // _UPDATES, _LEAST_BUFFER), _MOST_BUFFER if plain else _MOST_BOARD_BUFFER
    )
