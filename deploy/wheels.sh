#!/bin/sh
# Gather edge-daemon and all that it needs as wheels, for `install.sh --wheels` on a board with no network.
#
#   deploy/wheels.sh DIR [PYTHON_VERSION [ARCHITECTURE [EXTRAS]]]
#
# 3.11 is for Bookworm and 3.13 for Trixie. The architecture is aarch64. EXTRAS are like metrics,heic.
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
out=${1:?usage: wheels.sh DIR [PYTHON_VERSION [ARCHITECTURE [EXTRAS]]]} version=${2:-3.11} machine=${3:-aarch64}

rm -f "$out"/edge_daemon-*.whl
python3 -m pip wheel --quiet --no-deps --wheel-dir "$out" "$source"
python3 -m pip download --quiet --dest "$out" --only-binary=:all: --python-version "$version" \
    --platform "manylinux_2_28_$machine" --platform "manylinux_2_27_$machine" --platform "manylinux2014_$machine" \
    --requirement "$source/deploy/requirements.txt" "$(echo "$out"/edge_daemon-*.whl)${4:+[$4]}"
