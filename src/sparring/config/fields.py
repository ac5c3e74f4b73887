"""The base of every settings model, and the kinds of value that settings hold."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import yaml
from annotated_types import Interval
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator


class Section(BaseModel):
    """One mapping of the YAML file. Attribute names are its keys, and their docstrings its descriptions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    # ML-Agents ignores unknown keys in some sections, so real files have them there.
    lenient: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, written: Any) -> Any:
        if written is None:  # A heading with nothing under it.
            return {}
        if not isinstance(written, Mapping) or cls.model_config["extra"] == "allow":
            return written
        return {
            key: spelled(value, _choices(field.annotation))
            if (field := cls.model_fields.get(key))
            else UnknownIn(cls)
            for key, value in written.items()
        }


class Unchecked(Section):
    """Stored keys whose own class has not been imported. They are kept as they were."""

    model_config = ConfigDict(extra="allow")


class UnknownIn(NamedTuple):
    """Replaces an unknown key's value, because pydantic's error does not say which model refused it."""

    section: type[Section]


def spelled(value: Any, choices: Iterable[str]) -> Any:
    """The choice that differs from `value` in letter case at most, or else `value`."""
    if not isinstance(value, str):
        return value
    return next((choice for choice in choices if choice.lower() == value.lower()), value)


def _choices(annotation: Any) -> list[str]:
    """The words that a key takes, if they are a fixed list."""
    return [
        each for each in get_args(annotation) if isinstance(each, str) and get_origin(annotation) is Literal
    ]


def likely(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    choice = likely(word, choices)
    return f" Did you mean {choice!r}?" if choice else ""


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {value}")
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value)  # So 5e5 is also an integer.
    return value


def _check_path(path: str) -> str:
    if not path.strip():
        raise ValueError("the path is empty")
    if any(character < " " for character in path):
        raise ValueError(
            f"{path!r} holds a control character. "
            "Between double quotes a backslash starts an escape: use single quotes or forward slashes"
        )
    return path


def _check_plain(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        yaml.safe_dump(arguments)
    except yaml.representer.RepresenterError as error:
        raise ValueError(
            f"{error.args[-1]!r} cannot be saved with the run: use numbers, text, booleans, lists or mappings"
        ) from None
    return arguments


EmptyIsMapping = BeforeValidator(lambda written: {} if written is None else written)

# Not `Field`: pydantic 2.7 to 2.10 write one key's default into a shared `Field`, and other keys then inherit it.
Integer = Annotated[int, Interval(gt=-(2**63), lt=2**63), BeforeValidator(_as_number)]
Count = Annotated[int, Interval(ge=0, lt=2**63), BeforeValidator(_as_number)]
PositiveCount = Annotated[int, Interval(ge=1, lt=2**63), BeforeValidator(_as_number)]
# Unity's messages hold 32-bit integers.
EngineInteger = Annotated[int, Interval(ge=-1, lt=2**31), BeforeValidator(_as_number)]
EngineCount = Annotated[int, Interval(ge=1, lt=2**31), BeforeValidator(_as_number)]
Port = Annotated[int, Interval(ge=1, le=65535), BeforeValidator(_as_number)]

Number = Annotated[float, BeforeValidator(_as_number)]
NonNegative = Annotated[float, Interval(ge=0), BeforeValidator(_as_number)]
Positive = Annotated[float, Interval(gt=0), BeforeValidator(_as_number)]
Fraction = Annotated[float, Interval(ge=0, le=1), BeforeValidator(_as_number)]

PathText = Annotated[str, AfterValidator(_check_path)]
Arguments = Annotated[dict[str, Any], EmptyIsMapping, AfterValidator(_check_plain)]


def derive(section: Section, key: str, value: Any) -> None:
    """Give a key that was not written its value, while the frozen section is being validated."""
    if key not in section.model_fields_set:
        section.__dict__[key] = value
