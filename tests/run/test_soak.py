import pytest

from benchmarks.soak import soak
from tests.fake_unity.launcher import CAN_LAUNCH


@pytest.mark.skipif(not CAN_LAUNCH, reason="the fake player is a shell script")
def test_each_kind_of_run_resumes_after_being_killed_outright(tmp_path):
    results = soak(6, tmp_path)

    assert [kills for kills, _, step in results.values() if step] == [2, 2, 2]
