import re
from pathlib import Path

import pytest

from sparring.config.load import load_settings
from sparring.config.yaml_file import MAX_BYTES
from sparring.errors import ConfigError

CLEAN = """behaviors:
  Bäll:
    max_steps: 500000
    hyperparameters:
      learning_rate: 0.0003
      batch_size: 1000
    network_settings:
      normalize: true
"""


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN + "...\n",
        CLEAN.replace("0.0003", "3e-4").replace("500000", "5e5").replace("1000", "1.0e3"),
        CLEAN.replace("500000", "500_000").replace("1000", "'1000'"),
        CLEAN.replace("true", '"true"'),
        CLEAN.replace("true", "Yes"),
        CLEAN + "    reward_signals:\n      extrinsic:\nenv_settings:\nenvironment_parameters:\n",
    ],
)
def test_a_file_means_the_same_however_it_was_typed_or_saved(load, variant):
    assert load(variant.encode()) == load(CLEAN)


def test_names_that_look_like_numbers_keep_their_spelling(load):
    settings = load("""
        behaviors: {007: , 1.10: , no: }
        checkpoint_settings: {run_id: 1e5, initialize_from: 2024-01-02}
        env_settings: {env_args: [-level, 010]}
    """)

    assert list(settings.behaviors) == ["007", "1.10", "no"]
    assert settings.checkpoint_settings.run_id == "1e5"
    assert settings.checkpoint_settings.initialize_from == "2024-01-02"
    assert settings.env_settings.env_args == ["-level", "010"]


def test_arguments_for_the_users_code_get_yamls_types(load):
    settings = load("""
        env_settings:
          env_path: gym:Game
          env_kwargs: {noise: 1e-3, label: '1e-3', hard: true, mode: , sizes: [4, 5], costs: {1: 0.5}}
        default_settings:
          network_settings:
            encoders:
              camera: {module: 'my.nets:Eye', arguments: {width: 8}}
              rays: my.nets:Rays
    """)
    encoders = settings.default_settings.network_settings.encoders

    assert settings.env_settings.env_kwargs == {
        "noise": 0.001,
        "label": "1e-3",
        "hard": True,
        "mode": None,
        "sizes": [4, 5],
        "costs": {1: 0.5},
    }
    assert encoders["camera"].arguments == {"width": 8}
    assert (encoders["rays"].module, encoders["rays"].arguments) == ("my.nets:Rays", {})


def test_own_keys_beat_merged_ones_and_earlier_anchors_beat_later_ones(load, caplog):
    merged = load("""
        behaviors:
          A: &a {max_steps: 1, time_horizon: 1}
          B: &b {max_steps: 2, time_horizon: 2, summary_freq: 2}
          C: {max_steps: 3, <<: [*a, *b]}
    """).behaviors["C"]

    assert (merged.max_steps, merged.time_horizon, merged.summary_freq) == (3, 1, 2)
    assert not caplog.messages


def test_a_repeated_key_warns_with_both_lines(load, caplog):
    settings = load(CLEAN + "    max_steps: 7\n")

    assert settings.behaviors["Bäll"].max_steps == 7
    assert caplog.messages == ["run.yaml:9: max_steps is also set on line 3; the later is used."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("    max_steps", "\tmax_steps"), ":3: .*tab"),
        (CLEAN.replace("max_steps: ", "max_steps:\t"), ":3: .*tab"),
        (CLEAN.replace("    max_steps", "\xa0\xa0\xa0\xa0max_steps"), ":3: .*non-breaking"),
        (CLEAN.replace("max_steps: ", "max_steps:\xa0"), ":3: .*non-breaking"),
        ("```yaml\n" + CLEAN + "```\n", ":1: .*code fence"),
        (CLEAN + "<<<<<<< HEAD\ndebug: true\n=======\n>>>>>>> main\n", ":9: .*merge-conflict"),
        (CLEAN.replace("batch_size: ", "batch_size:"), ":6: .*colon and a space"),
        (CLEAN.replace("  batch_size", "   batch_size"), ":6: .*indentation"),
        (CLEAN.replace("  batch_size", " batch_size"), ":6: .*indented like"),
        (CLEAN + '    init_path: "C:\\Users\\a.pt"\n', ":9: .*single quotes"),
        (CLEAN + '    init_path: "runs\\new.pt"\n', ":9: .*single quotes"),
        (CLEAN + "---\ndebug: true\n", ":9: .*single document"),
        (CLEAN + "debug: *missing\n", ":9: .*undefined alias"),
        (CLEAN + "debug: !!python/name:os.getcwd\n", ":9: .*tag"),
        (CLEAN + "debug: \0\n", ":9: .*control character"),
        ("<<: 3\n", ":1: << needs"),
        ("[a]: 3\n", ":1: a key must be a name"),
        ("env_settings: {env_kwargs: {a: !!int b}}", ":1: 'b' is not a valid int"),
        (CLEAN.encode("cp1252"), ":2: .*UTF-8"),
        (CLEAN.encode("utf-16"), ":1: .*UTF-8"),
        ("# nothing yet\n", ": the file is empty"),
        ("- a\n- b\n", ": the file has no `key: value`"),
    ],
)
def test_an_unreadable_file_is_refused_with_line_and_cause(refusal, content, message):
    assert re.match("run.yaml" + message, refusal(content))


def test_a_missing_file_names_its_likely_neighbour(tmp_path):
    (tmp_path / "ball.yaml.txt").touch()

    with pytest.raises(ConfigError, match=r"no such file.*Did you mean 'ball.yaml.txt'\?"):
        load_settings(tmp_path / "ball.yaml")
    with pytest.raises(ConfigError, match="no such file"):
        load_settings(tmp_path / "nowhere" / "ball.yaml")


def test_a_folder_is_refused():
    with pytest.raises(ConfigError, match="is a folder"):
        load_settings(Path())


def test_size_is_limited(refusal):
    assert "1 MiB" in refusal(b"#" * (MAX_BYTES + 1))


@pytest.mark.parametrize(
    "content",
    ["a: " + "[" * 40 + "]" * 40, "a: " + "{a: " * 600 + "}" * 600, "a: &a [*a]", "a: &a {<<: *a}"],
    ids=["deep", "deeper than the stack", "alias cycle", "merge cycle"],
)
def test_nesting_is_limited(refusal, content):
    assert "32 levels" in refusal(content)


@pytest.mark.parametrize("shape", ["[{}]", "{{<<: [{}]}}"])
def test_alias_expansion_is_limited(refusal, shape):
    lines = [f"a{n}: &a{n} " + shape.format(", ".join([f"*a{n - 1}"] * 10)) for n in range(1, 12)]

    assert "100,000 values" in refusal("\n".join(["a0: &a0 {}", *lines]))
