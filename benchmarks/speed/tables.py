"""From the figures of single runs to Markdown tables and a plot."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.speed.process import Result
from benchmarks.speed.rows import CEILING, OURS, QUICK_PACE_MS, REAL_PACE_MS, SLOW_GAME_MS, TUNED, Row

Runs = dict[str, dict[str, list[Result]]]  # by work and contender, one result a seed
# For the figures of `updates`: a row's title, the endings of the names that are divided, and the format.
_RATIOS = {
    "layers": (
        "Explicit passes against autocast, as a multiple of its speed: {}",
        "autocast",
        "explicit",
        ".2f",
    ),
    "groups": ("POCA's update for {}50, as a multiple of its time for 5", "50", "5", ".1f"),
    "auto": ("DSAC's update, as a share of the rate of its bare products: {}", "products", "updates", ".0%"),
}


def ratios(runs: Mapping[str, Sequence[Result]]) -> list[float]:
    """For each seed, our speed over that of the faster peer."""
    peers = zip(
        *(
            _column(results, "speed")
            for name, results in runs.items()
            if not name.startswith((OURS, CEILING))
        ),
        strict=False,
    )
    return [ours / max(theirs) for ours, theirs in zip(_column(runs[OURS], "speed"), peers, strict=False)]


def race_table(rows: Mapping[str, Row], runs: Runs) -> Iterator[str]:
    yield "| Work | Trainer | Runs | Steps a second | Ratio | Final reward | Peak MB |"
    yield "|---" * 7 + "|"
    for key, row in rows.items():
        for place, (name, results) in enumerate(runs[key].items()):
            ratio = f"**{spread(ratios(runs[key]), '.1f')}**" if name == OURS else ""
            speed, reward = (
                spread(_column(results, "speed"), ",.0f"),
                spread(_column(results, "reward"), ".3g"),
            )
            memory = f"{median(_column(results, 'memory')):,.0f}"
            cells = ["" if place else row.title, name, str(len(results)), speed, ratio, reward, memory]
            yield f"| {' | '.join(cells)} |"


def target_table(ball: Mapping[str, Sequence[Result]]) -> Iterator[str]:
    yield "| Trainer | Steps to a reward of 90 | Seconds | Times sooner |\n|---|---|---|---|"
    theirs = median(_column(ball["mlagents"], "seconds to target"))
    for name in ("mlagents", OURS, TUNED):
        steps, seconds = (_column(ball[name], f"{unit} to target") for unit in ("steps", "seconds"))
        yield f"| {name} | {spread(steps, ',.0f')} | {spread(seconds, '.1f')} | {theirs / median(seconds):.1f} |"


def pace_table(runs: Runs) -> Iterator[str]:
    yield f"| At {REAL_PACE_MS} ms a step | Trainer | Steps to the target | Seconds |"
    yield "|---" * 4 + "|"
    styles = {"steps to target": ",.0f", "seconds to target": ".1f"}
    for key, contenders in runs.items():
        for place, (name, results) in enumerate(contenders.items()):
            figures = [spread(_column(results, figure), style) for figure, style in styles.items()]
            yield f"| {' | '.join(['' if place else key.removeprefix('paced-'), name, *figures])} |"


def wait_table(runs: Runs) -> Iterator[str]:
    trainers = list(next(iter(runs.values())))
    yield f"| At {QUICK_PACE_MS} ms a step | {' | '.join(trainers)} |"
    yield "|---" * (1 + len(trainers)) + "|"
    for key, contenders in runs.items():
        shares = (spread(_column(results, "waiting"), ".0%") for results in contenders.values())
        yield f"| {key.removeprefix('waits-')} | {' | '.join(shares)} |"


def probe_table(runs: Runs) -> Iterator[str]:
    yield "| Figure | Measured |\n|---|---|"
    if "kernel" in runs:
        kernel = runs["kernel"][OURS]
        shares = [100 * each["rate"] / each["product rate"] for each in kernel]
        yield f"| Fused PPO step at batch 64, microseconds of CPU | {spread(_column(kernel, 'step'), '.0f')} |"
        yield f"| A bare product at batch 64, GFLOP/s | {spread(_column(kernel, 'product rate'), '.0f')} |"
        yield f"| The step's rate, as a percentage of that | {spread(shares, '.0f')} |"
    for key, (title, above, below, style) in _RATIOS.items():
        results = runs.get(key, {}).get(OURS, [])
        for name in (
            name.removesuffix(above) for name in (results[0] if results else ()) if name.endswith(above)
        ):
            values = [each[name + above] / each[name + below] for each in results]
            yield f"| {title.format(name.removesuffix(': '))} | {spread(values, style)} |"
    if start := runs.get("start"):
        yield f"| `sparring --help`, seconds | {spread(_column(start['help'], 'seconds'), '.2f')} |"
        yield f"| Importing PyTorch alone, seconds | {spread(_column(start['torch'], 'seconds'), '.1f')} |"
        for key, title in (("one step", "A whole run of one step"), ("cold", "The same with cold kernels")):
            times = [
                ours["seconds"] / bare["seconds"]
                for ours, bare in zip(start[key], start["torch"], strict=False)
            ]
            yield f"| {title}, as a multiple of that | {spread(times, '.1f')} |"
        more = [
            ours["memory"] - bare["memory"]
            for ours, bare in zip(start["one step"], start["torch"], strict=False)
        ]
        yield f"| That run's peak memory beyond PyTorch's, MB | {spread(more, '.0f')} |"
    if "slow" in runs:
        pairs = zip(*(_column(results, "speed") for results in runs["slow"].values()), strict=False)
        gain = spread([many / one for one, many in pairs], ".1f")
        yield f"| Steps a second of 8 players over 1, in a game of {SLOW_GAME_MS} ms a step | {gain} |"


def plot(rows: Mapping[str, Row], runs: Runs, path: Path) -> None:
    figure = Figure((7.5, 0.36 * len(rows) + 1), layout="constrained")
    axes = figure.add_subplot(xlabel="steps a second, as a multiple of the faster peer's")
    titles, found = [row.title for row in rows.values()], [ratios(runs[key]) for key in rows]
    axes.barh(titles, list(map(median, found)), color="#8fb8de", label="median")
    places = [place for place, each in enumerate(found) for _ in each]
    axes.plot([ratio for each in found for ratio in each], places, ".", color="#1d4e7e", label="single runs")
    axes.axvline(1, color="grey", linewidth=1)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def _column(results: Sequence[Result], name: str) -> list[float]:
    """A target that was never reached counts as infinitely far."""
    return [math.inf if result[name] is None else result[name] for result in results]


def spread(values: Sequence[float], style: str) -> str:
    """The median, with the least and the most."""
    middle, low, high = (format(pick(values), style).replace("inf", "never") for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"
