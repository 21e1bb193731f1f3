import pytest

from recns import limits

CGROUP_V2_FILES = {
    "cgroup": "0::/pod/job",
    "pod/job/memory.max": "max",
    "pod/memory.max": 1000,
    "pod/memory.current": 900,
    "pod/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
}
CGROUP_V1_FILES = {
    "cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/",
    "memory/memory.limit_in_bytes": 1000,
    "memory/memory.usage_in_bytes": 900,
    "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 300",
}


@pytest.mark.parametrize("tree", [CGROUP_V1_FILES, CGROUP_V2_FILES])
def test_cgroup_memory_limit_is_enforced(tmp_path, monkeypatch, tree):
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "PROCESS_CGROUPS_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    limits.check_memory(400, "Training", "")
    with pytest.raises(limits.NotEnoughMemoryError):
        limits.check_memory(401, "Training", "")
