"""What a process may use of the machine, and what it takes its place in a job to be."""

import os

import pytest

from mpirank.comm import cgroups, machine
from mpirank.comm.places import Place, given_place


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lays out control groups on a machine of 64 CPUs."""

    def lay_out(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "cpu_quotas", cgroups.cpu_quotas.__wrapped__)
    monkeypatch.setattr(machine, "cpu_numbers", lambda: set(range(64)))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    return lay_out


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/box", {"pod/cpu.max": "350000 100000", "pod/box/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 50000}, 4),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cpus(groups, membership, files, cpus):
    groups(membership, files)
    assert machine.usable_cpus() == cpus


def test_memory_limits_are_read_in_both_versions(groups):
    files = {"job/memory.max": 5, "job/step/memory.max": "max", "memory/old/memory.limit_in_bytes": 7}
    groups("4:memory:/old\n3:cpu:/job\n0::/job/step", files)
    assert sorted(cgroups.memory_limits()) == [5, 7]


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 PMIX_RANK=3", Place(3, 4)),
        ("SLURM_STEP_NUM_TASKS=1 PMI_RANK=0 PMI_SIZE=1", None),
        ("SLURM_STEP_NUM_TASKS=1 MPI_LOCALNRANKS=2 PMI_RANK=1 PMI_SIZE=2", Place(1, 2)),
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 MPI_LOCALNRANKS=3 PMI_ID=1", Place(1, 3, exact=False)),
        ("MPI_LOCALNRANKS=1 PMI_RANK=0 PMI_SIZE=1", Place(0, 1)),
        ("PALS_RANKID=5 PALS_LOCAL_SIZE=4", Place(5, 6, exact=False)),
    ],
)
def test_the_nearest_launcher_gives_the_place(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert given_place() == place
