import io
import zlib
from dataclasses import replace
from operator import setitem

import numpy as np
import pytest
from PIL import Image

from sparring.demos import framing, load, recording
from sparring.demos.framing import DemoError
from sparring.demos.load import load_demonstrations
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING
from tests.damage import allocating_under, damaged
from tests.demos.episodes import EVERYTHING, VECTOR, random_episodes, rewrite, write_demo

PICTURE = BehaviorSpec((Sensor("eye", (3, 6, 8)),), 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.demo"


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_what_is_written_is_read_back_exactly(path, monkeypatch, caplog, batch_bytes):
    monkeypatch.setattr(recording, "_BATCH_BYTES", batch_bytes)
    monkeypatch.setattr(load, "_COPY_BYTES", batch_bytes)
    steps, actions = random_episodes(EVERYTHING)

    loaded = load_demonstrations(write_demo(path, EVERYTHING, name="Très long nom de comportement?team=1"))

    table, acted = loaded.table, steps.ending == DECIDING
    assert (loaded.name, loaded.spec) == ("Très long nom de comportement?team=1", EVERYTHING)
    assert table.successor.tolist() == [1, 2, 3, -1, 5, -1, 7, 8, 9, 10, -1]
    assert table.age.tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3, 4]
    for column in ("agent", "observations", "reward", "ending", "masks"):
        np.testing.assert_equal(getattr(table, column), getattr(steps, column))
    np.testing.assert_array_equal(table.continuous[acted], actions.continuous[acted])
    np.testing.assert_array_equal(table.discrete[acted], actions.discrete[acted])
    assert not caplog.records


def test_a_recording_whose_sensors_have_changed_places_is_refused(path):
    left, right = Sensor("left", (2,)), Sensor("right", (2,))
    write_demo(path, BehaviorSpec((left, right), 1))

    with pytest.raises(DemoError, match="does not fit the game"):
        load_demonstrations(path, live=BehaviorSpec((right, left), 1))


def test_a_file_cut_anywhere_gives_its_complete_records_and_a_warning(path, caplog):
    data, whole, lengths = write_demo(path).read_bytes(), load_demonstrations(path).table, []
    for end in range(0, len(data), 3):
        caplog.clear()
        path.write_bytes(data[:end])
        try:
            table = load_demonstrations(path).table
        except DemoError:
            assert not lengths
            continue
        lengths.append(len(table))
        assert f"Using its {len(table)} complete records, of 11" in caplog.text
        np.testing.assert_array_equal(table.continuous[:-1], whole.continuous[: len(table) - 1])
    assert sorted(set(lengths)) == list(range(2, 11))


@pytest.mark.parametrize("tail", [b"", b"\x50\x0a", bytes(100)], ids=["whole", "cut", "zeros"])
def test_a_file_that_was_never_closed_is_read_to_its_end(path, caplog, tail):
    rewrite(write_demo(path), lambda header, brain, steps: header.ClearField("steps"))
    path.write_bytes(path.read_bytes() + tail)

    assert len(load_demonstrations(path).table) == 11
    assert "never closed" in caplog.text


def test_records_beyond_the_declared_number_are_mentioned(path, caplog):
    rewrite(write_demo(path), lambda header, brain, steps: setattr(header, "steps", 4))

    assert len(load_demonstrations(path).table) == 4
    assert "after the 4 records that it declares" in caplog.text


def test_a_missing_action_unlinks_only_its_own_row(path):
    rewrite(write_demo(path), lambda header, brain, steps: steps[8].ClearField("action"))

    table = load_demonstrations(path).table

    assert table.open_rows().tolist() == [7] and table.age[6:].tolist() == [0, 1, 2, 3, 4]


def test_endings_that_only_repeat_the_action_before_are_left_out(path):
    def as_package_1_0(header, brain, steps):
        for before, step in zip([None, *steps], steps, strict=False):
            own = [*step.action.continuous, *step.action.discrete]
            values = before.action.legacy if step.record.done else own
            step.action.Clear()
            step.action.legacy.extend(values)

    true = load_demonstrations(write_demo(path)).table
    table = load_demonstrations(rewrite(path, as_package_1_0)).table

    assert table.successor.tolist() == [1, 2, -1, -1, 5, 6, 7, -1]
    np.testing.assert_array_equal(table.continuous[table.transitions()], true.continuous[[0, 1, 6, 7, 8]])


def test_the_recorded_action_is_allowed_though_the_mask_forbade_it(path):
    steps, actions = random_episodes(VECTOR)
    steps.masks[0], actions.discrete[0] = [True, False, False, False, False], [2, 1]

    table = load_demonstrations(write_demo(path, VECTOR, (steps, actions))).table

    assert table.masks[0].tolist() == [True, False, True, False, True]


def test_a_misfit_shows_both_shapes(path):
    live = replace(VECTOR, sensors=(Sensor("rays", (7,)),))

    with pytest.raises(DemoError, match=r"(?s)a\.demo does not fit the game.*'v' \[3\].*'rays' \[7\]"):
        load_demonstrations(write_demo(path), live=live)
    with pytest.raises(DemoError, match=r"(?s)branches \[3, 2\].*branches \[2, 3\]"):
        load_demonstrations(path, live=replace(VECTOR, branches=(2, 3)))


def test_a_folder_takes_only_its_own_demo_files_and_they_must_agree(tmp_path):
    (tmp_path / "inner.demo").mkdir()
    for name in ("a.demo.meta", "._a.demo"):
        (tmp_path / name).write_bytes(b"other")
    with pytest.raises(DemoError, match="There is no recording"):
        load_demonstrations(tmp_path)

    write_demo(tmp_path / "a.demo"), write_demo(tmp_path / "B.DEMO")
    assert load_demonstrations(tmp_path).table.agent[-1] == 5

    write_demo(tmp_path / "c.demo", PICTURE)
    with pytest.raises(DemoError, match=r"(?s)c\.demo does not fit .*\[3, 6, 8\].*\[3\]"):
        load_demonstrations(tmp_path)


def ramps():
    steps, actions = random_episodes(PICTURE)
    steps.observations[0][:] = np.linspace(0, 1, 3 * 6 * 8).reshape(3, 6, 8)
    return steps, actions


def as_unity_wrote_it(shape, properties, channels_last):
    def change(header, brain, steps):
        brain.floats_channels_first = False
        for (eye,) in (step.record.observations for step in steps):
            eye.shape[:], eye.dimension_properties[:] = shape, properties
            if channels_last:
                eye.floats.values[:] = np.reshape(eye.floats.values, (3, 6, 8)).transpose(1, 2, 0).ravel()

    return change


@pytest.mark.parametrize(
    ("shape", "properties", "channels_last", "guessed"),
    [
        ((6, 8, 3), (), True, False),
        ((6, 8, 3), (2, 2, 1), True, False),
        ((3, 6, 8), (1, 2, 2), True, True),
        ((3, 6, 8), (1, 2, 2), False, True),
        ((3, 6, 8), (), False, True),
    ],
)
def test_any_float_image_becomes_the_games_bytes(path, caplog, shape, properties, channels_last, guessed):
    rewrite(write_demo(path, PICTURE, ramps()), as_unity_wrote_it(shape, properties, channels_last))
    live = replace(PICTURE, sensors=(Sensor("camera", (3, 6, 8), "uint8"),))

    loaded = load_demonstrations(path, live=live)

    assert loaded.spec is live and loaded.table.observations[0].dtype == np.uint8
    np.testing.assert_allclose(loaded.table.observations[0], ramps()[0].observations[0] * 255, atol=0.501)
    assert ("demo_image_order" in caplog.text) == guessed


def test_the_float_order_can_be_given(path, caplog):
    rewrite(write_demo(path, PICTURE, ramps()), as_unity_wrote_it((3, 6, 8), (1, 2, 2), channels_last=True))

    (pictures,) = load_demonstrations(path, float_image_order="chw").table.observations

    as_stored = ramps()[0].observations[0][0].transpose(1, 2, 0)
    np.testing.assert_array_equal(pictures[0].ravel(), as_stored.ravel())
    assert not caplog.records


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda step: setattr(step.record, "reward", np.inf), "record 2 has a reward that is NaN"),
        (lambda step: setitem(step.record.observations[0].floats.values, 1, np.nan), "value of sensor 'v'"),
        (lambda step: setitem(step.action.continuous, 0, np.nan), "record 2 has an action that is NaN"),
        (lambda step: setitem(step.action.discrete, 1, 2), "record 2 has an action outside the branches"),
        (lambda step: step.action.discrete.append(0), "Record 2 has 2 continuous and 3 discrete"),
        (lambda step: step.record.observations[0].floats.values.append(0), "sent 4 values for shape"),
        (lambda step: step.ClearField("record"), "damaged"),
    ],
)
def test_an_unusable_record_is_named(path, change, message):
    with pytest.raises(DemoError, match=message):
        load_demonstrations(rewrite(write_demo(path), lambda header, brain, steps: change(steps[2])))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a .demo"),
        (b"hello\n" * 50, "not a .demo"),
        (b"version https://git-lfs.github.com/", "lfs pull"),
    ],
)
def test_another_kind_of_file_is_refused(path, data, message):
    path.write_bytes(data)
    with pytest.raises(DemoError, match=message):
        load_demonstrations(path)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILE_BYTES", 1000, "on disk"),
        ("MAX_RECORDS", 20, "22 records"),
        ("MAX_DECODED_BYTES", 2000, "decoded"),
    ],
)
def test_each_limit_holds_for_a_folder_as_a_whole(path, monkeypatch, limit, value, message):
    write_demo(path), write_demo(path.with_name("b.demo"))
    monkeypatch.setattr(framing, limit, value)

    assert len(load_demonstrations(path).table) == 11
    with pytest.raises(DemoError, match=f"{message}.*the limit is"):
        load_demonstrations(path.parent)


@pytest.mark.parametrize(
    ("shape", "mapping", "message"),
    [
        ((3, 4096, 4096), [0, 1, 2], "once decoded, and the limit is 4.00 GiB"),
        ((3, 100, 100), [0, 1, 2], "not the declared 100 x 100"),
        ((3, 4, 5), [0, 1, 2] * 1500, "channel mapping"),
        ((100_000, 1, 1), [0, 1, 2], "3 planes for 100,000 channels"),
    ],
)
def test_a_small_file_that_declares_huge_images_is_refused_without_unpacking(path, shape, mapping, message):
    def inflate(header, brain, steps):
        for (eye,) in (step.record.observations for step in steps):
            eye.shape[:], eye.channel_mapping[:] = shape, mapping

    spec = BehaviorSpec((Sensor("eye", (3, 4, 5), "uint8"),), 1)
    rewrite(write_demo(path, spec, random_episodes(spec, [100])), inflate)

    with allocating_under(16 << 20), pytest.raises(DemoError, match=message):
        load_demonstrations(path)


@pytest.mark.parametrize("spec", [VECTOR, EVERYTHING, PICTURE], ids=["vector", "everything", "picture"])
@pytest.mark.filterwarnings("error")
def test_damaged_bytes_give_a_sound_table_or_our_error_and_allocate_little(path, spec):
    write_demo(path, spec, random_episodes(spec, [2, 1]))
    rewrite(path, lambda header, brain, steps: brain.ClearField("floats_channels_first"))
    tables = []
    with allocating_under(16 << 20):
        for data in damaged(path.read_bytes(), 300):
            path.write_bytes(data)
            try:
                tables.append(load_demonstrations(path).table)
            except DemoError as error:
                assert str(path) in str(error)

    assert 15 < len(tables) < 250
    for table in tables:
        rows = table.transitions()
        assert len(rows) and (table.ending[rows] == DECIDING).all()
        assert (np.diff(table.agent)[rows] == 0).all() and (np.diff(table.age)[rows] == 1).all()
        assert all(np.isfinite(column).all() for column in table.columns().values())


def test_a_png_with_a_sound_checksum_over_an_empty_profile_is_refused(path):
    def add_profile(header, brain, steps):
        (eye,) = steps[0].record.observations
        chunk = bytes(4) + b"iCCP" + zlib.crc32(b"iCCP").to_bytes(4)
        Image.new("RGBA", (5, 4)).save(file := io.BytesIO(), "png")  # Of plain RGB, only the pixels are read.
        eye.png = file.getvalue()[:-12] + chunk + file.getvalue()[-12:]  # before the end marker

    rewrite(write_demo(path, BehaviorSpec((Sensor("eye", (3, 4, 5), "uint8"),), 1)), add_profile)

    with pytest.raises(DemoError, match="PNG file is damaged"):
        load_demonstrations(path)
