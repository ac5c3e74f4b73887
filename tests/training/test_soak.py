import pytest

from benchmarks.soak import soak


@pytest.mark.parametrize(
    "kind", ["ppo", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("sac", "self-play"))]
)
def test_a_run_resumes_after_being_killed_outright_within_a_save(tmp_path, kind):
    kills, _, step = soak(2, tmp_path, [kind])[kind]

    assert kills == 2 and step > 0
