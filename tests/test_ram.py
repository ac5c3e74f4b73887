import psutil
import pytest

from sparring import ram


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 2 * 10**8}),
        ("0::/pods/a", {"pods/a/memory.max": "max", "pods/memory.max": 2 * 10**8}),
        ("5:cpu:/\n4:memory:/docker/unseen\n0::/", {"memory/memory.limit_in_bytes": 2 * 10**8}),
        (
            "4:blkio,memory:/job:1",
            {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/job:1/memory.limit_in_bytes": 2 * 10**8},
        ),
    ],
    ids=["2", "2, of a parent", "1, seen as the root", "1, nested"],
)
@pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
def test_a_containers_limit_counts_in_either_version_of_cgroups(groups, files, tmp_path, monkeypatch):
    monkeypatch.setattr(ram, "_ROOT", tmp_path)
    assert "container" not in str(ram.limit())
    texts = {f"sys/fs/cgroup/{name}": size for name, size in files.items()} | {"proc/self/cgroup": groups}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n", encoding="utf-8")

    assert str(ram.limit()) == "this container may use 0.20 GB of memory"
    assert ram.free() <= 2 * 10**8


def test_other_failures_are_not_taken_for_a_shortage():
    with pytest.raises(RuntimeError, match="shapes"), ram.explaining_shortage():
        raise RuntimeError("The shapes differ.")
