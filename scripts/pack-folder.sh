#!/usr/bin/env bash
# Usage: pack-folder.sh FOLDER OUTPUT.tar.gz
#
# Leaves out who packed it and with which umask. The output appears only when it is whole.
set -euo pipefail

folder=$1 output=$2
mkdir -p "$(dirname "$output")"
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go+rX,go-w \
  --directory="$(dirname "$folder")" "$(basename "$folder")" >"$output.new"
mv "$output.new" "$output"
echo "dist: wrote $output"
