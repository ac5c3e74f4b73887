"""What `sparring eval` prints, in words or as JSON, and its check of `--min-reward`."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from sparring.errors import ConfigError, RewardTooLow
from sparring.tools.duel import Duel
from sparring.tools.estimates import Estimate, difference
from sparring.tools.evaluate import Comparison, OverSeeds, Scores, TwoSpeeds, differences
from sparring.tools.scores import Score

logger = logging.getLogger(__name__)

_EACH_PLAYED_ITSELF = (
    "Each model played itself, on every side of the game. If the sides compete, these scores do not show "
    "which is stronger: play one against the other with `sparring eval MODEL --against MODEL`."
)


class _MeanReward(NamedTuple):
    """One figure that `--min-reward` applies to."""

    behavior: str
    where: str  # which model or speed it belongs to, if there are several
    estimate: Estimate


@dataclass(frozen=True)
class EvalOutput:
    """The outcome of any kind of evaluation."""

    lines: list[str]
    data: dict[str, Any]  # for JSON
    rewards: list[_MeanReward]

    def require_rewards(self, minimums: Mapping[str, float]) -> None:
        """Raise if a mean is below its behavior's minimum. That of "" holds for behaviors without their own."""
        scored = list(dict.fromkeys(reward.behavior for reward in self.rewards))
        if unknown := sorted(minimums.keys() - {"", *scored}):
            raise ConfigError(f"--min-reward names {unknown[0]!r}, but the game played only {scored}.")
        failures = []
        for behavior, where, estimate in self.rewards:
            if (least := minimums.get(behavior, minimums.get(""))) is None:
                continue
            finding = f"{behavior!r}{where} has a mean reward of {estimate.describe()}"
            if estimate.mean < least - 1e-6 * abs(least):  # Games send rewards as float32.
                failures.append(f"{finding}, below --min-reward {least:g}.")
            elif estimate.interval and estimate.interval[0] < least - 1e-6 * abs(least):
                logger.warning(
                    "%s, which passes --min-reward %g, but maybe by luck. Raise --episodes.", finding, least
                )
        if failures:
            raise RewardTooLow("\n".join(failures))


def of_scores(scores: Scores, played_itself: bool) -> EvalOutput:
    lines = [f"{name}: {_describe(score)}" for name, score in scores.items()]
    if played_itself:
        lines.append(
            "The model played itself, on every side of the game. If the sides compete, this score does not show "
            "its strength: give it an opponent with --against."
        )
    return EvalOutput(lines, _plain(scores), _rewards(scores, ""))


def of_comparison(names: list[str], comparison: Comparison) -> EvalOutput:
    """Every model but the first is measured against the first."""
    lines, entries, rewards = [], [], []
    scores, played_itself = comparison
    for index, (name, own) in enumerate(zip(names, scores, strict=True)):
        leads = differences(own, scores[0]) if index else {}
        lines += [name, *_indented(own, leads, names[0], judge=not played_itself)]
        entries.append({"model": name, "scores": _plain(own), "difference": _plain(leads)})
        rewards += _rewards(own, f" of {name}")
    lines += [_EACH_PLAYED_ITSELF] if played_itself else []
    return EvalOutput(lines, {"models": entries, "played_itself": played_itself}, rewards)


def of_seeds(names: list[str], folders: list[OverSeeds]) -> EvalOutput:
    """Every folder of seeds but the first is measured against the first."""
    lines, entries, rewards = [], [], []
    reference, played_itself = folders[0].means(), any(each.played_itself for each in folders)
    for index, (name, folder) in enumerate(zip(names, folders, strict=True)):
        means, medians = folder.means(), {key: median(each) for key, each in folder.totals().items()}
        leads = {key: difference(means[key], reference[key]) for key in means if index and key in reference}
        lines.append(name)
        for behavior, mean in means.items():
            own = {seed: scores[behavior] for seed, scores in folder.scores.items() if behavior in scores}
            middle = f"median {medians[behavior]:.3f}, mean {mean.describe()}"
            lines.append(f"  {behavior}, over {len(own)} seeds: {middle}")
            lines += [f"    Seed {seed}: {_describe(score)}" for seed, score in own.items()]
            if lead := leads.get(behavior):
                judgement = "each against itself" if played_itself else _judgement(lead, 0)
                lines.append(f"    Compared with {names[0]}, {lead.describe('+.3f')}: {judgement}")
            rewards.append(_MeanReward(behavior, f" over the seeds of {name}", mean))
        entries.append(
            {
                "model": name,
                "seeds": {seed: _plain(scores) for seed, scores in folder.scores.items()},
                "median": medians,
                "mean": _plain(means),
                "difference": _plain(leads),
            }
        )
    lines += [_EACH_PLAYED_ITSELF] if played_itself else []
    return EvalOutput(lines, {"models": entries, "played_itself": played_itself}, rewards)


def of_speeds(speeds: TwoSpeeds) -> EvalOutput:
    fast, slow, scale = speeds.fast, speeds.real_time, f"time scale {speeds.time_scale:g}"
    leads = differences(slow, fast)
    lines = [f"At {scale}", *_indented(fast, {}, ""), "At time scale 1", *_indented(slow, leads, scale)]
    data = {"time_scale": speeds.time_scale, "scores": _plain(fast), "real_time": _plain(slow)}
    rewards = _rewards(fast, f" at {scale}") + _rewards(slow, " at time scale 1")
    return EvalOutput(lines, data | {"difference": _plain(leads)}, rewards)


def of_duel(model: str, opponent: str, duel: Duel) -> EvalOutput:
    overall, points = duel.overall, duel.overall.points
    lines = [
        f"{model} against {opponent}: {overall.describe()}",
        f"  Share of the points {points.describe()}: {_judgement(points, 0.5)}",
        f"  As team {duel.home}: {duel.at_home.describe()}",
        f"  With sides swapped: {duel.away.describe()}",
    ]
    sides, means = [], dict[str, list[float]]()
    for side in duel.sides:
        lines.append(
            f"  {side.seat.behavior}, team {side.seat.team}: mean reward {side.model.total.mean:.3f} against "
            f"{side.opponent.total.mean:.3f}, {side.lead.describe('+.3f')}: {_judgement(side.lead, 0)}"
        )
        figures = {"model": side.model, "opponent": side.opponent, "difference": side.lead}
        sides.append(side.seat._asdict() | _plain(figures))
        means.setdefault(side.seat.behavior, []).append(side.model.total.mean)
    tallies = _plain({"points": points, "at_home": duel.at_home, "away": duel.away})
    data = {
        "model": model,
        "opponent": opponent,
        **asdict(overall),
        "home": duel.home,
        **tallies,
        "sides": sides,
    }
    return EvalOutput(
        lines, data, [_MeanReward(name, "", Estimate(fmean(own), None)) for name, own in means.items()]
    )


def _plain(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: asdict(figure) for name, figure in figures.items()}


def _rewards(scores: Scores, where: str) -> list[_MeanReward]:
    return [_MeanReward(name, where, score.total) for name, score in scores.items()]


def _indented(
    scores: Scores, leads: Mapping[str, Estimate], reference: str, *, judge: bool = True
) -> list[str]:
    lines = []
    for name, score in scores.items():
        lines.append(f"  {name}: {_describe(score)}")
        if lead := leads.get(name):
            judgement = _judgement(lead, 0) if judge else "each against itself"
            lines.append(f"    Compared with {reference}, {lead.describe('+.3f')}: {judgement}")
    return lines


def _describe(score: Score) -> str:
    group = f", group reward {score.mean_group_reward:.3f}" if score.mean_group_reward else ""
    text = (
        f"mean reward {score.mean_reward:.3f} (std {score.std_reward:.3f}, {score.min_reward:.3f} to "
        f"{score.max_reward:.3f}){group} over {score.episodes} episodes of {score.mean_length:.1f} decisions"
    )
    if score.interval is not None:
        low, high = score.interval
        text += f"; 95% interval {low:.3f} to {high:.3f}{' for both together' if group else ''}"
    return text + "".join(f"; mean {key} {mean:.3f}" for key, mean in score.info.items())


def _judgement(estimate: Estimate, even: float) -> str:
    if not estimate.differs_from(even):
        return "no clear difference"
    return "better" if estimate.mean > even else "worse"
