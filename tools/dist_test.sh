#!/usr/bin/env bash
set -euo pipefail
if [[ $# -lt 3 ]]; then
    echo "usage: $0 CONFIG CHECKPOINT N [arguments of 'ge2ae test']" >&2
    exit 2
fi
exec "$(dirname "$0")/launch.sh" "$3" test "$1" "$2" "${@:4}"
