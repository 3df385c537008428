#!/usr/bin/env bash
set -euo pipefail
if [[ $# -lt 2 ]]; then
    echo "usage: $0 CONFIG N [arguments of 'ge2ae train']" >&2
    exit 2
fi
exec "$(dirname "$0")/launch.sh" "$2" train "$1" "${@:3}"
