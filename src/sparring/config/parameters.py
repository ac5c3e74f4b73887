"""Environment parameters: the samplers that give them values, and curricula of lessons."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sparring.config.fields import Count, EmptyIsMapping, EngineInteger, NonNegative, Number, Section


class _Seeded(Section):
    seed: EngineInteger = -1
    """Seed of the game's draws; -1 derives one from the run's seed."""


class ConstantSampler(_Seeded):
    """Always the same number."""

    value: Number = 0.0
    """The number."""

    def draw(self, rng: np.random.Generator) -> float:
        return self.value


class UniformSampler(_Seeded):
    """Any number of a range, all equally likely."""

    min_value: Number = 0.0
    """The low end."""
    max_value: Number = 1.0
    """The high end."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_value > self.max_value:
            raise ValueError(f"min_value {self.min_value:g} is above max_value {self.max_value:g}")
        return self

    def draw(self, rng: np.random.Generator) -> float:
        return float(rng.uniform(self.min_value, self.max_value))


class GaussianSampler(_Seeded):
    """A normal distribution."""

    mean: Number = 1.0
    """Its mean."""
    st_dev: NonNegative = 1.0
    """Its standard deviation."""

    def draw(self, rng: np.random.Generator) -> float:
        return float(rng.normal(self.mean, self.st_dev))


class MultiRangeUniformSampler(_Seeded):
    """Any number of several ranges, so a wider range is drawn from more often."""

    intervals: list[tuple[Number, Number]] = Field(default=[(0.0, 1.0)], min_length=1)
    """The ranges, each as [low, high]."""

    @field_validator("intervals")
    @classmethod
    def _check_order(cls, intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
        for low, high in intervals:
            if low > high:
                raise ValueError(f"[{low:g}, {high:g}] has its low end above its high end")
        return intervals

    def draw(self, rng: np.random.Generator) -> float:
        widths = np.array([high - low for low, high in self.intervals])
        chosen = rng.choice(len(widths), p=widths / widths.sum() if widths.any() else None)
        return float(rng.uniform(*self.intervals[chosen]))


Sampler = ConstantSampler | UniformSampler | GaussianSampler | MultiRangeUniformSampler
SAMPLERS: dict[str, type[Sampler]] = {
    "constant": ConstantSampler,
    "uniform": UniformSampler,
    "gaussian": GaussianSampler,
    "multirangeuniform": MultiRangeUniformSampler,
}


class WrittenSampler(Section):
    """A sampler as YAML spells it."""

    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    """The distribution."""
    sampler_parameters: Sampler
    """Its settings; the keys depend on sampler_type."""

    @field_validator("sampler_parameters", mode="before")
    @classmethod
    def _validate_for_type(cls, written: Any, info: ValidationInfo) -> Sampler:
        if "sampler_type" not in info.data:  # Already an error, and the keys cannot be judged without it.
            return ConstantSampler()
        return SAMPLERS[info.data["sampler_type"]].model_validate(written)


_CONSTANT: TypeAdapter[float] = TypeAdapter(Number, config={"allow_inf_nan": False})


def read_sampler(written: Any) -> Sampler:
    """A number or a sampler, as YAML spells it. Raises ValueError for anything else."""
    if isinstance(written, Sampler):
        return written
    if isinstance(written, Mapping):
        return WrittenSampler.model_validate(written).sampler_parameters
    switch = {"true": 1.0, "false": 0.0}.get(str(written).lower())  # Games read switches as numbers.
    return ConstantSampler(value=_CONSTANT.validate_python(written) if switch is None else switch)


def _write_sampler(sampler: Sampler) -> dict[str, Any]:
    name = next(name for name, kind in SAMPLERS.items() if isinstance(sampler, kind))
    return {"sampler_type": name, "sampler_parameters": sampler.model_dump(mode="json")}


class CompletionCriteria(Section):
    """When a lesson is over."""

    lenient: ClassVar[bool] = True

    behavior: str
    """The behavior that is judged."""
    measure: Literal["reward", "progress", "group_reward", "elo", "statistic"] = "reward"
    """Its mean episode reward, its share of max_steps, its mean group reward, its rating, or a statistic."""
    statistic: str | None = None
    """The key under which the game records the statistic."""
    min_lesson_length: Count = 0
    """Episodes to finish first, which are also the ones averaged."""
    signal_smoothing: bool = True
    """Mix a quarter of the previous reward measure into each new one."""
    threshold: Number = 0.0
    """What the measure must exceed."""
    require_reset: bool = False
    """Reset the game when the lesson ends."""

    @field_validator("threshold")
    @classmethod
    def _check_progress(cls, threshold: float, info: ValidationInfo) -> float:
        if info.data.get("measure") == "progress" and not 0 <= threshold <= 1:
            raise ValueError(f"progress is a share of max_steps, from 0 to 1, got {threshold:g}")
        return threshold

    @model_validator(mode="after")
    def _check_statistic(self) -> Self:
        if (self.measure == "statistic") != (self.statistic is not None):
            raise ValueError(
                "`measure: statistic` and `statistic: <the game's key>` go together; write both or neither"
            )
        return self


class Lesson(Section):
    """One stage of a curriculum."""

    value: Annotated[Sampler, BeforeValidator(read_sampler), PlainSerializer(_write_sampler)]
    """The parameter during this lesson: a number or a sampler."""
    name: str
    """What the log calls the lesson."""
    completion_criteria: CompletionCriteria | None = None
    """When to move on. Every lesson but the last needs it."""


class Curriculum(Section):
    """The lessons of one parameter. A plain number or sampler is a curriculum of one lesson."""

    curriculum: list[Lesson] = Field(min_length=1)
    """The lessons, in order."""

    @field_validator("curriculum")
    @classmethod
    def _check_lessons_end(cls, lessons: list[Lesson]) -> list[Lesson]:
        for lesson in lessons[:-1]:
            if lesson.completion_criteria is None:
                raise ValueError(f"lesson {lesson.name!r} is not the last, so it needs completion_criteria")
        return lessons

    def criteria(self) -> list[CompletionCriteria]:
        """Those of every lesson but the last, which never ends."""
        return [lesson.completion_criteria for lesson in self.curriculum[:-1] if lesson.completion_criteria]


def _read_parameter(written: Any) -> Curriculum | Sampler:
    is_mapping = isinstance(written, Mapping)
    if isinstance(written, Curriculum) or (is_mapping and not written.keys() & WrittenSampler.model_fields):
        return Curriculum.model_validate(written)
    return read_sampler(written)


_WRITTEN_PARAMETERS: TypeAdapter[dict[str, Curriculum | Sampler]] = TypeAdapter(
    Annotated[dict[Any, Annotated[Any, PlainValidator(_read_parameter)]], EmptyIsMapping]
)


def _read_curricula(written: Any) -> dict[str, Curriculum]:
    return {
        name: read if isinstance(read, Curriculum) else Curriculum(curriculum=[Lesson(name=name, value=read)])
        for name, read in _WRITTEN_PARAMETERS.validate_python(written).items()
    }


Parameters = Annotated[dict[str, Curriculum], BeforeValidator(_read_curricula)]


def lesson_samplers(
    parameters: Mapping[str, Curriculum], run_seed: int, lessons: Mapping[str, int] | None = None
) -> dict[str, Sampler]:
    """Each parameter's sampler in its current lesson (by default the first), with a real seed.

    Lessons without a seed get `run_seed`, `run_seed + 1`, ... in the order of the file, whether
    current or not, so a lesson's seed does not depend on how far the other parameters are.
    """
    samplers = {}
    next_seed = run_seed
    for name, parameter in parameters.items():
        seeded = []
        for lesson in parameter.curriculum:
            sampler = lesson.value
            if sampler.seed == -1:
                sampler = sampler.model_copy(update={"seed": next_seed % 2**31})
                next_seed += 1
            seeded.append(sampler)
        # A resumed run's curriculum may have been shortened since it was saved.
        samplers[name] = seeded[min((lessons or {}).get(name, 0), len(seeded) - 1)]
    return samplers
