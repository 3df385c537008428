#!/usr/bin/env bash
set -euo pipefail
if [[ $# -lt 4 ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [arguments of 'ge2ae test']" >&2
    exit 2
fi
exec "$(dirname "$0")/slurm.sh" "$1" "$2" test "${@:3}"
