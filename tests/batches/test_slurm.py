"""The recipe in examples/slurm.sh, under a real Slurm of three nodes that has no network but loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import autotune
from tests.batches.cluster import LOOPBACK_ONLY
from tests.batches.test_storage import assert_whole

RECIPE = Path(__file__).parents[2] / "examples" / "slurm.sh"
JOBS = (
    '[[job]]\nBLUR\ntarget = "cuda"\nemulate = true\ntrials = 20\nsizes = [{ N = 5 }, { N = 6 }]\n'
)
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
GresTypes=gpu
MpiDefault=none
KillWait=2
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
NodeName=node[1-3] NodeHostname=localhost Port=[17001-17003] CPUs=2 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""
# Ray's API server would ask cloud metadata addresses. Ray keeps to its loopback address in
# single-machine mode, in which only its command refuses to add a node.
RAY = f"""#!{sys.executable}
from types import SimpleNamespace
from ray._private.node import Node
from ray.scripts import scripts
Node.start_api_server = lambda *_, **__: None
scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants))
scripts.ray_constants.ENABLE_RAY_CLUSTER = True
scripts.main()
"""
# Every process ends with the namespace.
SCRIPT = """
set -e
hostname localhost; ip link set lo up
ip address add 127.0.0.2/32 dev lo  # with no second address, Slurm cannot resolve the first
count() { python -c "import autotune; print(len(autotune.trials()))"; }
state() { squeue --noheader --format=%T; }
slurmctld -D 2>controller.log &
for node in node1 node2 node3; do slurmd -D -N $node 2>$node.log & done
until sinfo --noheader --format=%t/%D | grep -q idle/3; do sleep 1; done
job=$(sbatch --parsable --nodes=3 --gpus-per-node=1 --output=job.log "$1" jobs.toml)
until [ "$(count)" -ge 4 ]; do [ -n "$(state)" ]; sleep 1; done
scancel --batch --signal=TERM "$job"
until [ "$(state)" = PENDING ]; do [ -n "$(state)" ]; sleep 1; done
python -c "import autotune; autotune.trials().to_json('before.json')"
scontrol update JobId="$job" StartTime=now
while [ -n "$(state)" ]; do sleep 1; done
scontrol show job "$job"
"""


@pytest.mark.skipif(
    not shutil.which("slurmctld") or os.getuid(), reason="it needs Slurm (slurm-wlm) and root"
)
def test_a_requeue_after_sigterm_loses_nothing(job_file, tmp_path):
    job_file(JOBS)
    (tmp_path / "bin").mkdir()
    for name, text in {
        "slurm.conf": CONFIGURATION.format(tmp_path),
        "gres.conf": "Name=gpu File=/dev/null\n",
        "ray_bootstrap_config.yaml": "{}",
        "bin/ray": RAY,
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/ray").chmod(0o755)
    environment = (
        os.environ
        | LOOPBACK_ONLY
        | {
            "HOME": str(tmp_path),
            "SLURM_CONF": str(tmp_path / "slurm.conf"),
            "PATH": f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
    )
    apart = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        [*apart, "bash", "-c", SCRIPT, "test", RECIPE],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=280,
        # Slurm signals process groups, so it must not share ours.
        start_new_session=True,
    )
    log = "".join(file.read_text() for file in tmp_path.glob("*.log"))
    assert "JobState=COMPLETED" in done.stdout and "Restarts=1" in done.stdout, done.stderr + log
    assert "Interrupted. Every finished trial is stored" in log
    assert_whole(None, 2, 20)
    before = pd.read_json(tmp_path / "before.json")
    assert 4 <= len(before) < 40
    kept = autotune.trials()[["number", "schedule", "timed_on"]].to_numpy().tolist()
    assert all(
        row in kept for row in before[["number", "schedule", "timed_on"]].to_numpy().tolist()
    )
