#!/usr/bin/env bash
set -euo pipefail
if [[ $# -lt 4 ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [arguments of 'ge2ae train']" >&2
    exit 2
fi
exec "$(dirname "$0")/slurm.sh" "$1" "$2" train "$3" --work-dir "$4" "${@:5}"
