#!/usr/bin/env bash
# Usage: launch.sh N COMMAND [ARGS...]
# Runs any ge2ae command in N processes on this node. Reads NNODES, NODE_RANK, MASTER_ADDR, PORT and PYTHON.
# After a signal, the processes have GRACE_SECONDS (300) to save.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "ge2ae: error: expected the number of processes and got '${1:-}'. Give one for each GPU." >&2
    exit 2
fi

source "$(dirname "$0")/python.sh"

# Without a PORT, one node takes any free one, so that runs can share a machine.
rendezvous=(--standalone --local-addr 127.0.0.1)
if [[ ${NNODES:-1} != 1 || -n ${PORT:-} ]]; then
    rendezvous=(--nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}"
        --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}")
fi

exec "$PYTHON" -m ge2ae.cli.torchrun \
    "${rendezvous[@]}" --nproc-per-node "$1" --module -- ge2ae "${@:2}"
