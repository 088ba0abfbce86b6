#!/bin/bash
#SBATCH --nodes=5 --exclusive --gpus-per-node=4 --time=8:00:00
#SBATCH --requeue --signal=B:TERM@120 --open-mode=append
# Usage: sbatch examples/slurm.sh jobs.toml --db postgresql://tuner@db/results
# The first node is Ray's head and runs the driver. The others time the kernels.

head=$(hostname) port=${RAY_PORT:-6379}
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
ray start --head --port="$port" --num-cpus=0 --num-gpus=0 --include-dashboard=false --disable-usage-stats
workers=$((SLURM_JOB_NUM_NODES - 1))
srun --relative=1 --nodes="$workers" --ntasks="$workers" ray start --address="$head:$port" --block &

# Jobs wait for their devices. Every finished trial is stored, so the next run goes on from there.
autotune batch "$@" --ray "$head:$port" &
driver=$!
trap 'kill -TERM $driver; wait $driver; scontrol requeue "$SLURM_JOB_ID"; exit' TERM
wait $driver
