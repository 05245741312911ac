#!/usr/bin/env bash
# Usage: conda-install.sh FOLDER PACKAGE=VERSION...
#
# Gives packages from conda-forge a folder of their own, unless it has them, and says so first.
set -euo pipefail

folder=$(realpath --canonicalize-missing "$1")
shift

mkdir -p "$(dirname "$folder")"
# Tests that run at once ask for the same packages.
exec {lock}>"$folder.lock"
flock "$lock"
[[ $(cat "$folder/installed" 2>/dev/null) == "$*" ]] && exit

if ! command -v micromamba >/dev/null; then
  echo "setup: this needs $* from conda-forge. Put micromamba on the PATH and try again" >&2
  exit 1
fi
echo "setup: installing with micromamba into $folder: $*"
micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >"$folder.log" 2>&1 || {
  cat "$folder.log" >&2
  exit 1
}
echo "$*" >"$folder/installed"
