#!/usr/bin/env bash
# ./dev run test/install/try_install.sh WHEEL|CLONE|URL [PYTHON]
# Installs Downhaul in a new virtual environment, and uses it there with nothing on the path.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
unset PYTHONPATH

"${2:-python}" -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet --disable-pip-version-check "$1"
cd "$folder"
cp "$root/test/install/use_package.py" .
timeout 300 env -i DOWNHAUL_CACHE_DIR="$folder/cache" venv/bin/python use_package.py
mypy --strict --python-executable venv/bin/python use_package.py

cmake -S "$root/examples/extending/plugin" -B plugin -G Ninja --log-level=WARNING \
  -DDownhaul_DIR="$(venv/bin/downhaul --cmake-dir)"
cmake --build plugin
cases=$root/test/Tools/pass-plugin.mlir
venv/bin/downhaul-opt "$cases" --load-pass-plugin=plugin/libCancelExp.so \
  --pass-pipeline='builtin.module(cancel-exp,dh-cse)' | FileCheck "$cases"
echo "A plug-in builds against it, and runs"
