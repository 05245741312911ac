#!/usr/bin/env bash
# `report.sh` in the folder that `make gpu-kit` builds. It needs only bash, coreutils and that folder.
set -euo pipefail
export LC_ALL=C

usage() {
  cat <<'TEXT'
Usage: report.sh [--small] [--filter TEXT] [FILE]

Tests and measures pslite_rs on this host's RDMA adapters and GPUs, and writes all that it prints to FILE
(default: pslite-report.txt). The report has the host's name, addresses and PS_ settings. Nothing is sent anywhere.

Options:
  --small         measure with few values. The figures then mean little
  --filter TEXT   run only the conformance tests that have TEXT in their name

Exit status: 0 if all passed; 1 for a failure; 2 for bad input; 3 with neither an active port nor a GPU.
TEXT
}

kit=$(dirname "$(realpath "$0")")
file=pslite-report.txt filter='' rounds=100 gpu_options=()
while (($# > 0)); do
  case $1 in
    --small) rounds=1 gpu_options+=(--small) ;;
    --filter)
      (($# > 1)) || { usage >&2 && exit 2; }
      filter=$2 gpu_options+=(--filter "$2")
      shift
      ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    *) file=$1 ;;
  esac
  shift
done

# Usage: part TITLE COMMAND...
# Adds the outcome to `summary`. Status 3 says that the hardware is missing.
part() {
  local status=0
  printf '\n==== %s (after %d s)\n' "$1" "$SECONDS"
  "${@:2}" || status=$?
  case $status in
    0) summary+=("passed   $1") ;;
    3) summary+=("SKIPPED  $1: this host lacks the hardware") ;;
    *) summary+=("FAILED   $1, with status $status") ;;
  esac
}

describe_host() {
  "$kit/build/pslite" --version
  uname -srm
  echo "$(nproc) cores, and ulimit -l is $(ulimit -l)"
  local name
  for name in /sys/class/infiniband/*/{board_id,fw_ver,device/numa_node,ports/*/rate}; do
    [[ ! -r $name ]] || echo "${name#/sys/class/infiniband/}: $(<"$name")"
  done
  for name in "${!PS_@}"; do echo "With $name=${!name}"; done
}

# shellcheck disable=SC2317,SC2329 # called by `part`
over_rdma() {
  local state
  for state in /sys/class/infiniband/*/ports/*/state; do
    [[ -d /dev/infiniband && -r $state && $(<"$state") == *ACTIVE* ]] && { "$@" || return 1; } && return
  done
  return 3
}

# Usage: measure BYTES KEYS [VARIABLE=VALUE...]
# shellcheck disable=SC2317,SC2329 # called by `part`
measure() {
  env PS_TRANSPORT=rdma NUM_KEY_PER_SERVER="$2" LOG_DURATION="$rounds" "${@:3}" \
    timeout --foreground 300 "$kit/tests/test_benchmark" "$1" 3 push_pull
}

# shellcheck disable=SC2317,SC2329 # called by `part`
test_rdma() {
  local output
  # The tests of GPU memory over RDMA run with the others of the GPU.
  output=$(PSLITE_TEST_ROOT=$kit "$kit/conformance-tests" --ignored --skip _exhaustive --skip gpu "${filter:-rdma}" 2>&1) ||
    { echo "$output" && return 1; }
  echo "$output"
  [[ $output != *' 0 passed'* ]] || { echo 'No test has such a name.' && return 1; }
}

report() {
  local summary=() name
  # What is left of a job in the shell would change what is measured, or show its token.
  for name in "${!DMLC_@}" "${!BYTEPS_@}" "${!PS_@}"; do
    [[ $name == PS_GPU_* || $name == PS_RDMA_* ]] || unset "$name"
  done
  describe_host
  part 'pslite doctor' "$kit/build/pslite" doctor
  part 'RDMA: values of 1 MB in place' over_rdma measure 1024000 8
  part 'RDMA: the same without on-demand paging' over_rdma measure 1024000 8 PS_RDMA_ON_DEMAND=0
  part 'RDMA: values of 1 MB, which the server copies' over_rdma measure 1024000 8 PS_RDMA_{POOL,CACHE}_BYTES=0
  part 'RDMA: values of 64 bytes' over_rdma measure 64 200
  part 'RDMA: the conformance tests' over_rdma test_rdma
  part 'GPU: speeds and tests' bash "$kit/run.sh" "${gpu_options[@]}" speeds benchmark tests
  printf '\n==== Summary\n'
  printf '%s\n' "${summary[@]}"
  [[ ${summary[*]} != *FAILED* ]] || return 1
  [[ ${summary[*]:1} == *passed* ]] || { echo 'Nothing was tested: there is no active RDMA port, and no GPU.' && return 3; }
}

status=0
report 2>&1 | tee -- "$file" || status=$?
echo "The report is in $file."
exit "$status"
