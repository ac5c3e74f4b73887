"""Real configurations, resolved here and by ML-Agents itself."""

import json
import os
import subprocess

import pytest
import yaml

from sparring.config.load import load_settings, settings_yaml
from tests.reference_data import reference

PEER = os.environ.get("SPARRING_MLAGENTS_PYTHON")
pytestmark = pytest.mark.skipif(
    not PEER, reason="SPARRING_MLAGENTS_PYTHON does not name a Python with mlagents"
)

# Prints the resolved options of each file that it accepts, and what its upgrade tool makes of flat ones.
RESOLVE = """
import cattr, json, sys, yaml
from mlagents.trainers.learn import parse_command_line
from mlagents.trainers.settings import TrainerSettings
from mlagents.trainers.upgrade_config import convert_behaviors

accepted, upgraded = {}, {}
for file in sys.argv[2:]:
    TrainerSettings.default_override = None  # Or one file's default_settings would reach the next.
    try:
        accepted[file] = parse_command_line([file]).as_dict()
    except Exception as error:
        if "The option default" in str(error):
            upgraded[file] = cattr.unstructure(convert_behaviors(yaml.safe_load(open(file, "rb"))))
json.dump([accepted, upgraded], open(sys.argv[1], "w"))
"""


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    files = sorted(reference("unity/configs").rglob("*.yaml"))
    output = tmp_path_factory.mktemp("peer") / "resolved.json"
    subprocess.run([PEER, "-c", RESOLVE, output, *files], check=True, capture_output=True)
    return json.loads(output.read_bytes())


def ours(file):
    return yaml.safe_load(settings_yaml(load_settings(file, runnable=False)))


def differences(mine, other, path=()):
    if isinstance(mine, list) and isinstance(other, list):
        mine, other = dict(enumerate(mine)), dict(enumerate(other))
    if not (isinstance(mine, dict) and isinstance(other, dict)):
        return {} if mine == other else {path: (mine, other)}
    pairs = {key: (mine.get(key, "absent"), other.get(key, "absent")) for key in mine | other}
    return {at: pair for key in pairs for at, pair in differences(*pairs[key], (*path, key)).items()}


def test_every_file_that_mlagents_accepts_resolves_to_the_same_values(theirs):
    accepted, _ = theirs
    verdicts = json.loads(reference("unity/configs/expected.json").read_bytes())["configs"]

    assert len(accepted) == list(verdicts.values()).count("ok")
    assert {file: found for file in accepted if (found := differences(ours(file), accepted[file]))} == {}


def test_flat_files_resolve_to_what_mlagents_upgrade_tool_writes(theirs):
    _, upgraded = theirs

    assert len(upgraded) == 4
    for file, behaviors in upgraded.items():
        assert differences(ours(file)["behaviors"], behaviors) == {}, file
