#!/bin/sh
# Run sketchcf with the kernels that `entrypoint.sh precompile` left beside this script.
set -eu
here=$(dirname "$0")

# Numba reuses machine code only for the very CPU it was made for, so name one that most servers match.
# Any other x86 machine compiles for itself at each start.
if [ "$(uname -m)" != x86_64 ]; then
    export NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=
elif grep -qw avx2 /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=
fi

if [ "${1-}" = precompile ]; then
    NUMBA_CACHE_DIR="$here/compiled" python "$here/precompile.py"
    chmod -R a+rX "$here/compiled"
    exit
fi

# A StatefulSet's pods take the shards in turn. The worker itself refuses a bad number of shards.
case "${POD_ORDINAL-}:${SKETCHCF_SHARDS-}" in
    :* | *: | *:0* | *[!0-9:]* | *:*:*) ;;
    *) export SKETCHCF_SHARD=$((POD_ORDINAL % SKETCHCF_SHARDS)) ;;
esac

# Numba will not even read a cache that it cannot write, and the root file system may be read-only.
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/sketchcf-compiled"
[ -d "$NUMBA_CACHE_DIR" ] || cp -R "$here/compiled" "$NUMBA_CACHE_DIR"
exec sketchcf "$@"
