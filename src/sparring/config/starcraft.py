"""How StarCraft II is seen and played: everything under `env_settings.starcraft`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sparring.config.fields import Positive, PositiveCount, Section, did_you_mean, spelled

MINI_GAMES = ("MoveToBeacon", "CollectMineralShards", "DefeatRoaches")  # those that are simulated

# The screen's layers, each with its number of categories; 0 for a scalar.
SCREEN_LAYERS = {
    "height_map": 0,
    "visibility_map": 4,
    "creep": 2,
    "power": 2,
    "player_id": 17,
    "player_relative": 5,
    "unit_type": 1962,
    "selected": 2,
    "unit_hit_points": 0,
    "unit_hit_points_ratio": 0,
    "unit_energy": 0,
    "unit_energy_ratio": 0,
    "unit_shields": 0,
    "unit_shields_ratio": 0,
    "unit_density": 0,
    "unit_density_aa": 0,
    "effects": 16,
    "hallucinations": 2,
    "cloaked": 2,
    "blip": 2,
    "buffs": 290,
    "buff_duration": 0,
    "active": 2,
    "build_progress": 0,
    "pathable": 2,
    "buildable": 2,
    "placeholder": 2,
}
UNIT_LAYERS = (
    "player_id",
    "player_relative",
    "unit_type",
    "selected",
    "unit_hit_points",
    "unit_hit_points_ratio",
    "unit_density",
    "unit_density_aa",
)

_Side = Annotated[PositiveCount, Field(ge=8, le=256)]


class StarCraftSettings(Section):
    """The same for the real game and for its simulations, but for `pickup_range`."""

    agent: Literal["select_then_move", "flat"] = "select_then_move"
    """Two behaviors, Master and Sub, that take turns; or one, Flat, that chooses a function."""
    attacks: Literal["anywhere", "enemies"] = "anywhere"
    """Where Flat may attack: at any pixel, chosen as for a move, or at an enemy, chosen by a branch of its own."""
    focus: Annotated[Positive, Field(le=34)] | None = None
    """If set, Master points at a goal, and Sub sees other sides' units only within so many world units of it."""
    screen: Annotated[list[_Side], Field(min_length=2, max_length=2)] = Field(default=[32, 32])
    """Width and height in pixels. One number stands for both."""
    layers: Annotated[list[str], Field(min_length=1)] = Field(default=list(UNIT_LAYERS))
    """The feature layers that the agents see."""
    step_mul: Annotated[PositiveCount, Field(le=1024)] = 8
    """Game loops in one step. A second of the map's clock is 16."""
    pickup_range: Annotated[Positive, Field(lt=2)] = 1.0
    """How near a simulated marine's centre must come to a mineral shard's."""

    @field_validator("screen", mode="before")
    @classmethod
    def _expand_square(cls, written: Any) -> Any:
        return written if isinstance(written, list | tuple) else [written, written]

    @field_validator("layers")
    @classmethod
    def _check_names(cls, names: list[str]) -> list[str]:
        names = [spelled(name, SCREEN_LAYERS) for name in names]
        for name in names:
            if name not in SCREEN_LAYERS:
                hint = did_you_mean(name, SCREEN_LAYERS)
                raise ValueError(f"there is no layer {name!r}.{hint} The choices: {', '.join(SCREEN_LAYERS)}")
            if names.count(name) > 1:
                raise ValueError(f"{name!r} is listed twice. Remove one")
        return names

    @model_validator(mode="after")
    def _check_sides_are_shown(self) -> Self:
        key, needed = (
            ("attacks", self.attacks == "enemies") if self.agent == "flat" else ("focus", self.focus)
        )
        if needed and "player_relative" not in self.layers:
            raise ValueError(f"`{key}` needs the layer player_relative. Add it to `layers`")
        return self
