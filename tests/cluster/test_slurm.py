"""The files in slurm/ on a real Slurm of one node."""

import json
import os
import re
import secrets
import tomllib
from pathlib import Path

import pyarrow.parquet
import pytest

from mpirank.comm.launcher import SHARING_CORES
from tests.cluster.sandbox import Sandbox
from tests.jobs import PATIENCE, Job, as_info, contents, finished, injecting, wait_for
from tests.support import PROGRAM

pytestmark = pytest.mark.timeout(300)

REPOSITORY = Path(__file__).parents[2]
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
ReturnToService=2
KillWait=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""
LONG = ["--factors", 16, "--epochs", 500, "--negatives", 256]


class Slurm:
    def __init__(self, sandbox, folder):
        self.sandbox = sandbox
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")} | SHARING_CORES
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        # With 127.0.0.1 as the only address, Slurm's way of calling getaddrinfo finds nothing.
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        self.run("munged", "--force", f"--socket={folder}/munge.socket", *files)
        self.run("slurmctld")
        self.run("slurmd")
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle", pause=0.2)

    def run(self, *command, folder=REPOSITORY, env=None):
        return self.sandbox.run(*command, folder=folder, env=os.environ | self.variables | (env or {}))

    def submit(self, name, log, *arguments, options=(), env=None):
        options = ["--parsable", "--ntasks=2", f"--output={log}", *options]
        log.touch()
        return int(self.run("sbatch", *options, f"slurm/{name}.sbatch", *arguments, env=env))

    def facts(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    def end(self, job):
        """The state that a job ends in, how often it was restarted, and its log."""

        def ended():
            facts = self.facts(job)
            return facts["JobState"] not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING") and facts

        facts = wait_for(ended, 2 * PATIENCE, pause=0.3)
        log = Path(facts["StdOut"])
        print(text := log.read_text() if log.exists() else "")
        return facts["JobState"], int(facts["Restarts"]), text

    def srun(self, *command, env=None, **options):
        return Job(self.sandbox.command("srun", *command), env=self.variables | (env or {}), **options)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Sandbox() as sandbox:
        yield Slurm(sandbox, tmp_path_factory.mktemp("slurm"))


@pytest.fixture
def open_mpi(site):
    return site | {"MPIRANK": "mpirank", "MPIRANK_PMI": "pmix", "OMPI_MCA_mpi_yield_when_idle": "1"}


def pipeline(slurm, folder, *arguments):
    submitted = slurm.run(REPOSITORY / "slurm/pipeline.sh", *arguments, folder=folder)
    return {stage: slurm.end(job) for stage, job in map(str.split, submitted.splitlines())}


def test_the_pipeline_runs_from_any_folder(slurm, data, tmp_path):
    stages = pipeline(
        slurm, tmp_path, data.with_name("log.csv"), "my results", "blend", "--factors", 16, "--epochs", 16
    )
    assert list(stages) == ["prepare", "split", "train", "evaluate", "recommend"]
    assert {state for state, _, _ in stages.values()} == {"COMPLETED"}
    folder = tmp_path / "my results"
    assert "on 8 ranks" in (folder / "train.log").read_text()
    assert (folder / "evaluate.log").read_text().count("ndcg") == 1
    assert pyarrow.parquet.read_table(folder / "lists.parquet").num_rows == 600 * 10


def test_a_failed_stage_cancels_the_rest(slurm, tmp_path):
    stages = pipeline(slurm, tmp_path, "missing.csv", ".")
    assert [state for state, _, _ in stages.values()] == ["FAILED"] + ["CANCELLED"] * 4
    assert (tmp_path / "prepare.log").read_text().count("missing.csv") == 1


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_a_warned_job_checkpoints_requeues_and_resumes(slurm, data, tmp_path, open_mpi, library):
    env = open_mpi if library == "Open MPI" else {}
    log, whole, resumed = tmp_path / "log", tmp_path / "whole.h5", tmp_path / "resumed.h5"
    job = slurm.submit("train", log, "bpr", data, "-o", resumed, *LONG, env=env)
    wait_for(lambda: "loss" in log.read_text())
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    state, restarts, text = slurm.end(job)
    assert (state, restarts) == ("COMPLETED", 1)
    assert re.search(r"stopped by USR1 after (epoch \d+);.*resuming after \1\n", text, re.DOTALL)

    finished([env.get("MPIRANK", PROGRAM), "train", "bpr", data, "-o", whole, *LONG, "-n", 2], env=env)
    assert contents(resumed) == contents(whole)


def test_slurm_itself_warns_before_the_time_limit_and_requeues_are_bounded(slurm, data, tmp_path):
    log, model = tmp_path / "log", tmp_path / "model.h5"
    endless = ["--factors", 16, "--epochs", 10**6]
    job = slurm.submit("train", log, "bpr", data, "-o", model, *endless, env={"MPIRANK_MAX_REQUEUES": "0"})
    wait_for(lambda: slurm.facts(job)["JobState"] == "RUNNING", pause=0.2)
    slurm.run("scontrol", "update", f"job={job}", "TimeLimit=5")
    state, restarts, text = slurm.end(job)
    assert (state, restarts) == ("FAILED", 0)
    assert "submit the same command to carry on" in text


def test_a_failed_training_is_not_requeued(slurm, tmp_path):
    job = slurm.submit("train", tmp_path / "log", "svd", tmp_path / "missing.h5", "-o", tmp_path / "model.h5")
    assert slurm.end(job)[:2] == ("FAILED", 0)
    assert slurm.facts(job)["ExitCode"] == "2:0"


def test_the_scaling_study_halves_the_ranks(slurm, data, tmp_path):
    arguments = [tmp_path, "bpr", data, "--factors", 16, "--epochs", 8]
    job = slurm.submit("scaling", tmp_path / "log", *arguments, options=["--ntasks=4"])
    assert slurm.end(job)[0] == "COMPLETED"
    runs = list(map(json.loads, (tmp_path / "scaling.jsonl").read_text().splitlines()))
    assert [run["ranks"] for run in runs] == [4, 2, 1]


def test_tuning_writes_settings(slurm, data, tmp_path):
    best = tmp_path / "best.toml"
    job = slurm.submit("tune", tmp_path / "log", "svd", data, "-o", best, "--seconds", 60, "--trials", 2)
    assert slurm.end(job)[0] == "COMPLETED"
    assert tomllib.loads(best.read_text())


@pytest.mark.parametrize(
    ("library", "plugin", "cure"),
    [
        ("MPICH", "none", "pmi2"),
        ("MPICH", "pmix", "pmi2"),
        ("Open MPI", "none", "pmix"),
        ("Open MPI", "pmi2", "pmix"),
    ],
)
def test_the_doctor_names_the_cure_for_a_wrong_mpi_option(slurm, open_mpi, library, plugin, cure):
    env = open_mpi if library == "Open MPI" else {}
    with slurm.srun("--ntasks=2", f"--mpi={plugin}", env.get("MPIRANK", PROGRAM), "doctor", env=env) as job:
        assert job.end() == 2
        assert re.findall("srun --mpi=(\\w+)`", job.stderr) == [cure]
        assert re.findall("^MPI +(\\D+) .*\nlauncher +srun --mpi=(.*)", job.stdout, re.M) == [
            (library, plugin)
        ]


@pytest.mark.parametrize(
    ("options", "line", "ranks"),
    [
        ("--ntasks=1", "{info} -n 3", 3),
        ("--ntasks=2 --pty", "{info} -n 3", 3),
        ("--ntasks=3 --pty --mpi=pmi2", "setsid -w {info} -n 2 </dev/null", 2),
        ("--ntasks=2 --pty", "srun --overlap --mpi=pmi2 sh -c '{info}; exit $?'", 2),
    ],
    ids=["one task", "a shell", "a shell's child with no terminal", "a shell's srun of a script"],
)
def test_ranks_start_inside_a_job_and_inside_its_interactive_shell(slurm, tmp_path, options, line, ranks):
    screen, terminal = os.openpty()
    report, line = tmp_path / "report", line.format(info=f"{PROGRAM} info any")
    # Only the first task's shell has anyone typing into it.
    shell = ["sh", "-c", f"[ $SLURM_PROCID = 0 ] || exit 0; {line} >{report}; exit $?"]
    sizes = as_info(tmp_path, "print(comm.size, end='')")
    with slurm.srun(*options.split(), *shell, env=sizes, stdin=terminal, stdout=terminal) as job:
        assert job.end() == 0
    assert report.read_text() == str(ranks) * ranks
    os.close(screen)
    os.close(terminal)


def test_one_task_with_many_cpus_takes_those_and_no_more(slurm, data, tmp_path):
    large = "import os, mpirank.cli.ranks as r; os.sched_getaffinity = lambda _: range(64); r._BYTES_A_PAIR = 0.01"
    training = [PROGRAM, "train", "popular", data, "-o", tmp_path / "model.h5"]
    with slurm.srun("--ntasks=1", "--cpus-per-task=3", *training, env=injecting(tmp_path, large)) as job:
        assert job.end() == 0
        assert job.stderr.startswith("using 3 ranks on 3 CPUs")


def test_a_job_of_one_task_with_its_own_ranks_checkpoints_when_warned(slurm, data, tmp_path):
    log, model = tmp_path / "log", tmp_path / "model.h5"
    endless = ["bpr", data, "-o", model, "--factors", 16, "--epochs", 10**6, "-n", 2, "--checkpoint-every", 1]
    options, env = ["--ntasks=1", "--cpus-per-task=2"], {"MPIRANK_MAX_REQUEUES": "0"}
    job = slurm.submit("train", log, *endless, options=options, env=env)
    wait_for(lambda: "checkpoint after" in log.read_text())
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    assert "stopped by USR1 after epoch" in slurm.end(job)[2]


@pytest.mark.parametrize(
    ("option", "inherited", "expected"),
    [
        ("--mem=6G", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE=6144"),
        ("--mem-per-cpu=3G", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU=3072"),
    ],
)
def test_a_job_has_the_memory_asked_for_whatever_it_inherits(slurm, tmp_path, option, inherited, expected):
    for file in REPOSITORY.glob("slurm/*.sbatch"):
        slurm.run("sbatch", "--test-only", option, file)
    (program := tmp_path / "program").write_text("#!/bin/sh\nenv | grep ^SLURM_MEM_PER\n")
    program.chmod(0o700)
    env = {inherited: "100", "MPIRANK": str(program)}
    job = slurm.submit("split", tmp_path / "log", options=[option], env=env)
    assert slurm.end(job) == ("COMPLETED", 0, f"{expected}\n" * 2)


@pytest.mark.parametrize("how", ["", "exec"])
def test_a_batch_job_is_no_task_of_the_step_that_submitted_it(slurm, data, tmp_path, how):
    submit = f"sbatch --parsable --ntasks=1 --output={tmp_path}/log --wrap '{how} {PROGRAM} info {data}'"
    job = slurm.run("srun", "--ntasks=2", "--mpi=pmi2", "sh", "-c", f"[ $SLURM_PROCID = 1 ] || {submit}")
    assert slurm.end(int(job))[0] == "COMPLETED"
