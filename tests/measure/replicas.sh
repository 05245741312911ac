#!/usr/bin/env bash
# The rate of pushes with two replicas, against that with one and no recovery.
# Usage: replicas.sh [ROUNDS]. `make benchmark-replicas` runs it, and docs/performance.md has the method.
set -euo pipefail
cd "$(dirname "$0")/../.."
rounds=${1:-7}

# Prints the pushes a second for both sizes of batch.
rates() {
  local threads=$1 replicas=$2 recovery=$3
  PS_RECOVERY_TIMEOUT=$recovery build/pslite launch -s 2 -w 1 --serve --replicas "$replicas" -- \
    build/tests/pushes "$threads" 2> /dev/null | cut -d ' ' -f 3-4
}

median() {
  sort -g | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}

compare() {
  local title=$1 threads=$2 pairs='' column
  for _ in $(seq "$rounds"); do
    pairs+="$(rates "$threads" 1 off) $(rates "$threads" 2 60)"$'\n'
  done
  for column in 1 2; do
    printf '%-28s %6s ids  %7.0f with one, %7.0f with two, median ratio %.2f\n' "$title" \
      "$(echo 256 26624 | cut -d ' ' -f "$column")" \
      "$(printf %s "$pairs" | awk -v c="$column" '{ print $c }' | median)" \
      "$(printf %s "$pairs" | awk -v c="$column" '{ print $(c + 2) }' | median)" \
      "$(printf %s "$pairs" | awk -v c="$column" '{ print $(c + 2) / $c }' | median)"
  done
}

compare 'Shared memory' 1
PS_TRANSPORT=tcp compare TCP 1
compare 'Eight threads' 8

spinners=()
trap 'kill "${spinners[@]}"' EXIT
for _ in $(seq "$(nproc)"); do
  while :; do :; done &
  spinners+=($!)
done
compare 'A busy host' 1
