import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from PIL import Image, ImageSequence

import sparring
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.config.starcraft import MINI_GAMES
from sparring.engines.builtin.drawings import BLUE
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES
from sparring.engines.catalog import open_env
from sparring.errors import ConfigError
from sparring.steps import DECIDING, Actions
from sparring.tools.evaluate import Evaluator
from sparring.tools.watch import camera_for, settings_for_filming
from tests.tiny_games import Patience, quick_settings


class Lamp(Patience):
    """Its picture, of an odd size, is as bright as the number of steps taken."""

    metadata = {"render_fps": 50, "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None, broken=False):
        super().__init__()
        self.render_mode, self.broken, self.steps = render_mode, broken, 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def render(self):
        works = self.render_mode == "rgb_array" and not self.broken
        return np.full((101, 451, 3), self.steps, np.uint8) if works else None


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return sparring.train(Patience, quick_settings(1), results_dir=folder, verbose=False).folder


@pytest.fixture
def watch(model, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Lamp-v0", EnvSpec("Lamp-v0", Lamp))
    return lambda output, *flags: main(
        ["watch", str(model), "--env=gym:Lamp-v0", f"--output={output}", *flags]
    )


def frames_of(path):
    with Image.open(path) as film:
        return [
            (np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(film)
        ]


def open_camera(game):
    evaluator = Evaluator(load_settings({"env_settings": {"env_path": game}}))
    env = open_env(settings_for_filming(evaluator), 0, None)
    return env, camera_for(env, evaluator)


def random_actions(spec, steps, rng):
    masks = steps.masks[steps.ending == DECIDING]
    branches = np.split(masks * rng.random(masks.shape), np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
    discrete = np.array([branch.argmax(axis=1) for branch in branches], int).reshape(-1, len(masks)).T
    return Actions(rng.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32), discrete)


@pytest.mark.parametrize(
    "game",
    [
        *(f"builtin:{name}" for name in [*SCENES, *TEAM_GAMES, *MINI_GAMES]),
        "gym:CartPole-v1",
        "pettingzoo:pettingzoo.classic.tictactoe_v3",
    ],
)
def test_every_game_shows_a_picture_that_follows_the_play(game):
    (env, camera), rng = open_camera(game), np.random.default_rng(1)
    report, pictures = env.reset(), []
    for _ in range(4):
        pictures.append(camera.shoot())
        assert camera.shoot() == pictures[-1]  # Looking changes nothing.
        report = env.step(
            {name: random_actions(env.behaviors[name], steps, rng) for name, steps in report.steps.items()}
        )
    env.close()

    assert len({picture.size for picture in pictures}) == 1 and max(pictures[0].size) <= 640
    assert len({picture.tobytes() for picture in pictures}) > 1


def test_an_agent_is_drawn_where_it_is():
    env, camera = open_camera("builtin:Basic")
    env.reset()
    env.step({"Basic": Actions(np.zeros((1, 0), np.float32), np.array([[2]]))})  # right, from cell 10

    _, columns = np.nonzero((np.array(camera.shoot()) == BLUE).all(axis=2))

    # The picture spans 20 cells, and half of one at either end.
    assert columns.mean() == pytest.approx(600 * (11 + 1) / 21, abs=1)


@pytest.mark.parametrize(("speed", "stride", "milliseconds"), [(1, 2, 40), (2, 4, 40), (0.2, 1, 100)])
def test_a_gif_keeps_the_games_pace(watch, tmp_path, speed, stride, milliseconds):
    assert watch(tmp_path / "new" / "a.gif", "--seconds=0.4", f"--speed={speed}") == 0

    shown = [(frame[50, 200, 0], duration) for frame, duration in frames_of(tmp_path / "new" / "a.gif")]
    assert shown == [(number * stride, milliseconds) for number in range(400 // milliseconds)]


def test_a_video_holds_the_same_frames_whatever_its_name(watch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert watch("-y; 100%d.MP4", "--seconds=0.4", "--speed=10") == 0

    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "-y; 100%d.MP4"))
    pictures = np.frombuffer(b"".join(frames), np.uint8).reshape(-1, *about["size"][::-1], 3)
    assert about["fps"] == 25 and pictures[:, 50, 200, 0] == pytest.approx(20 * np.arange(10), abs=4)


def test_a_baseline_can_be_watched_in_starcraft(tmp_path):
    flags = ["--env=builtin:MoveToBeacon", "--seconds=0.3", f"-o={tmp_path / 'a.gif'}"]

    assert main(["watch", "baseline:scripted", *flags]) == 0
    assert len(frames_of(tmp_path / "a.gif")) > 2


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output=a.avi", "end --output with .gif or .mp4"),
        ("--seconds=61", "at most 60"),
        ("--speed=0", "--speed must be"),
        ("--speed=1000", "Lower --speed or --seconds"),
        ("--env=Builds/Game", "To see a Unity game"),
    ],
)
def test_what_cannot_be_filmed_is_refused(watch, tmp_path, capsys, flag, message):
    assert watch(tmp_path / "a.gif", flag) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_an_engine_whose_game_has_no_render_method_is_refused():
    with pytest.raises(ConfigError, match="has no render method"):
        open_camera("tests.engines.own_games:EchoEngine")


def test_a_game_that_draws_nothing_leaves_the_earlier_film(watch, tmp_path, capsys):
    (config := tmp_path / "c.yaml").write_text("env_settings: {env_kwargs: {broken: true}}", encoding="utf-8")
    (film := tmp_path / "a.gif").write_bytes(b"earlier")

    assert watch(film, f"--config={config}") == 1
    assert "draws no picture" in capsys.readouterr().err and film.read_bytes() == b"earlier"
