#!/usr/bin/env bash
# Usage: repeat.sh COUNT COMMAND [ARGUMENT...]
#
# Runs a command COUNT times, or until it fails, and then fails with its status.
set -u

if (($# < 2)) || [[ ! $1 =~ ^[0-9]{1,9}$ ]]; then
  echo "usage: $0 COUNT COMMAND [ARGUMENT...], where COUNT is a whole number" >&2
  exit 2
fi
count=$((10#$1))
shift
for ((run = 1; run <= count; run++)); do
  echo "run $run of $count: $*"
  "$@" || exit
done
