from benchmarks.soak import soak


def test_each_kind_of_run_resumes_after_being_killed_outright(tmp_path):
    results = soak(6, tmp_path)

    assert [kills for kills, _, step in results.values() if step] == [2, 2, 2]
