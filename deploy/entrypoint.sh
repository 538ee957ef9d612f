#!/bin/sh
# numba ignores a cache in a folder that it cannot write to, as on a read-only root.
set -eu
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/prmonitor-kernels"
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/../kernels/." "$NUMBA_CACHE_DIR"
exec prmonitor "$@"
