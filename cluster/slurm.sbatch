#!/usr/bin/env bash
# Trains on the job's nodes. Shortly before the time limit it saves, and requeues itself.
#
#   sbatch [--nodes N] [--gpus-per-node G] cluster/slurm.sbatch RUN [arguments of marl train]
#
# Submit it with the virtual environment active. RUN is a folder on every node, or a URI.
#
#SBATCH --job-name=marl
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if (($# < 1)) || [[ -z ${SLURM_JOB_ID:-} ]]; then
  echo "usage: sbatch cluster/slurm.sbatch RUN [arguments of marl train]" >&2
  exit 2
fi
run=$1
shift

# A requeued job goes on even if your files have changed since.
if (($# == 0 || ${SLURM_RESTART_COUNT:-0} > 0)) && marl status "$run" >/dev/null 2>&1; then
  command=(marl resume "$run")
else
  command=(marl train "$@" --out "$run" --resume)
fi

# Other users can reach a node's ports. The token lives only in this job's environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_TMPDIR=/tmp/marl-$SLURM_JOB_ID-$RANDOM

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 5000 * 2)) # jobs may share a node
address=$(sinfo --noheader --nodes="${nodes[0]}" --Format=NodeAddr:256 | awk 'NR == 1 {print $1}'):$port

# Runs on each node. Ray's head asks cloud metadata addresses where it runs, unless its home holds
# ray_bootstrap_config.yaml, so it gets a home of that file and links to the user's own.
# SLURM's SIGTERM reaches every process. Ray has it blocked, so that the trials can save, and the
# janitor ends Ray once this script closes the step's input.
# shellcheck disable=SC2016
start_ray='
  mkdir -p -m 700 "$RAY_TMPDIR"
  if [[ $1 == --head ]]; then
    mkdir "$RAY_TMPDIR/home"
    find "$HOME/" -mindepth 1 -maxdepth 1 ! -name ray_bootstrap_config.yaml \
      -exec ln -s -t "$RAY_TMPDIR/home" {} +
    export HOME=$RAY_TMPDIR/home
    echo "{}" >"$HOME/ray_bootstrap_config.yaml"
  fi
  deaf="import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp(sys.argv[1], sys.argv[1:])"
  MARL_LOCAL_RAY=$RAY_TMPDIR SPT_NOENV=1 python -c "$deaf" \
    ray start "$@" --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory=1000000000 --min-worker-port=0 --max-worker-port=0 \
    --dashboard-agent-listen-port=0 >/dev/null &
  trap "" TERM
  exec python -m marl_rllib.rllib.janitor "$RAY_TMPDIR"
'
inputs=() steps=()
start_on() {
  local input
  exec {input}> >(exec srun --nodes=1 --ntasks=1 --nodelist="$1" \
    --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c "$start_ray" start_ray "${@:2}")
  inputs+=("$input") steps+=("$!")
}

stop_ray() {
  for input in "${inputs[@]}"; do
    exec {input}>&-
  done
  for step in "${steps[@]}"; do
    while kill -0 "$step" 2>/dev/null; do sleep 0.2; done
  done
  inputs=() steps=()
}
trap stop_ray EXIT

wait_for_nodes() {
  python - "$address" "$1" <<'PYTHON'
import sys, time
import ray

address, wanted, deadline = sys.argv[1], int(sys.argv[2]), time.monotonic() + 300
while not ray.is_initialized() or len(ray.nodes()) < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"Ray did not start on {wanted} of the job's nodes.")
    time.sleep(1)
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level="ERROR")
        except (ConnectionError, RuntimeError, ValueError):
            pass
PYTHON
}

start_on "${nodes[0]}" --head --port="$port" --ray-client-server-port=$((port + 1)) \
  --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_on "$node" --address="$address"
done
((${#nodes[@]} == 1)) || wait_for_nodes "${#nodes[@]}"

"${command[@]}" --address "$address" &
trainer=$!
out_of_time=0 signalled=1
trap 'signalled=1; kill -TERM "$trainer" 2>/dev/null || true' TERM
trap 'signalled=1 out_of_time=1; kill -TERM "$trainer" 2>/dev/null || true' USR1

while ((signalled)); do # a signal cuts a wait short
  signalled=0 status=0
  wait "$trainer" || status=$?
done
stop_ray

if ((out_of_time && status == 130)); then
  echo "Saved before the time limit. Requeueing job $SLURM_JOB_ID."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
