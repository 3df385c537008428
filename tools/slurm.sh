#!/usr/bin/env bash
# Usage: slurm.sh PARTITION JOB_NAME COMMAND [ARGS...]
# Runs any ge2ae command under srun, one task for each GPU. GPUS_PER_NODE=0 runs GPUS tasks on CPUs.
# Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK, SRUN_ARGS and PYTHON.
set -euo pipefail
source "$(dirname "$0")/python.sh"

tasks=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
gpus=()
[[ $per_node == 0 ]] || gpus=(--gres="gpu:$per_node" --ntasks-per-node="$per_node")
read -ra extra <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" --ntasks="$tasks" --cpus-per-task="${CPUS_PER_TASK:-8}" \
    --kill-on-bad-exit=1 "${gpus[@]}" "${extra[@]}" "$PYTHON" -u -m ge2ae "${@:3}" --launcher slurm
