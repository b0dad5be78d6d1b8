#!/usr/bin/env bash
# A search under Slurm, from an environment in which `raysearch` and `ray` are on the path:
#   sbatch cluster/slurm.sh SPEC --set data.manifest=MANIFEST --out RUN
# A job that is pre-empted is queued again, and resumes. After the time limit, send the same command again.
# Every node gets this shell's HF_TOKEN (for a gated model), HF_ENDPOINT (for a mirror) and HF_HOME. Where nodes cannot
# reach the hub, first run `hf download MODEL` into an HF_HOME that they share, and set HF_HUB_OFFLINE=1.
#SBATCH --job-name=raysearch
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --no-kill
set -euo pipefail

# A token for this job alone. It is only ever in the environment, which srun hands on.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head_ip=$(getent ahostsv4 "${nodes[0]}" | awk '!/^127\./ {print $1; exit}')
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS="${head_ip:?${nodes[0]} has no address but loopback}:$port"

start_on() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap --nodelist="$1" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}

start_on "${nodes[0]}" --head --node-ip-address="$head_ip" --port="$port" --dashboard-host=127.0.0.1
for _ in {1..60}; do
  ray health-check --address="$RAY_ADDRESS" >/dev/null 2>&1 && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_on "$node" --address="$RAY_ADDRESS"
done

python - "${#nodes[@]}" <<'WAIT'
import sys, time
import ray
ray.init()
deadline = time.monotonic() + 300  # later nodes are still used, but one trial must fit at the start
while len(ray.nodes()) < int(sys.argv[1]) and time.monotonic() < deadline:
    time.sleep(2)
WAIT

raysearch search "$@"
