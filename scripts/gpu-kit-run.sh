#!/usr/bin/env bash
# `run.sh` in the folder that `make gpu-kit` builds. It needs only bash, coreutils and that folder.
set -euo pipefail
export LC_ALL=C

usage() {
  cat <<'TEXT'
Usage: run.sh [--double] [--small] [--filter TEXT] [doctor] [speeds] [benchmark] [tests]

Tests and measures pslite_rs on this host's GPUs. It runs the parts that are named, or else all:
  doctor      what `pslite doctor` finds on this host
  speeds      staged transfers and CUDA IPC at 64 MiB on GPU 0, against the bare copies and links
  benchmark   test_benchmark with keys on the host and on up to two GPUs, over each transport
  tests       the conformance tests of GPU memory

Options:
  --double        use the test double of CUDA's driver. That tests the kit, and its figures mean nothing
  --small         measure with few values of 1 MiB. That is no test of the targets
  --filter TEXT   run the conformance tests that have TEXT in their name (default: gpu)

Exit status: 0 if all passed, also with a missed speed target; 1 for a failure; 2 for bad input; 3 without a GPU.
TEXT
}

stop() {
  echo "gpu-kit: $2" >&2
  exit "$1"
}

failures=()
notes=()

failed() {
  echo "FAILED: $*"
  failures+=("$*")
}

has_rdma() {
  local state
  [[ -d /dev/infiniband ]] || return
  for state in /sys/class/infiniband/*/ports/*/state; do
    [[ -r $state && $(<"$state") == *ACTIVE* ]] && return
  done
  return 1
}

# Usage: run_benchmark WHAT [VARIABLE=VALUE...] -- ARGUMENT...
# Sets `report` to the output. If the run fails, notes that and returns 1.
run_benchmark() {
  local what=$1 variables=() status=0
  shift
  while [[ $1 != -- ]]; do
    variables+=("$1")
    shift
  done
  # The limit keeps one hung job from costing the results of the others.
  report=$(env "${variables[@]}" timeout --foreground 150 "$kit/tests/test_benchmark" "${@:2}" 2>&1) || status=$?
  [[ $status == 0 && $report == *'Verified goodput: '* ]] && return
  echo "$report"
  failed "$what: test_benchmark ended with status $status"
  return 1
}

benchmark() {
  local transports=(tcp shm) transport used=$((${#gpus[@]} < 2 ? ${#gpus[@]} : 2))
  if has_rdma; then transports+=(rdma); else notes+=("SKIPPED the benchmark over RDMA: $no_rdma"); fi
  for transport in "${transports[@]}"; do
    echo "-- Over $transport"
    run_benchmark "the benchmark over $transport" PS_TRANSPORT="$transport" DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=2 \
      TEST_NUM_GPU_WORKER=$used TEST_NUM_GPU_SERVER=$used NUM_KEY_PER_SERVER=6 LOG_DURATION=2 ENABLE_RECV_BUFFER=1 \
      -- 1000003 1 push_pull || continue
    echo "$report"
    [[ $report == *'GPU memory, in all rounds'* ]] || failed "the benchmark over $transport moved no GPU memory"
  done
}

# Usage: run_tests WHAT [OPTION...]
run_tests() {
  local line passed=0 skipped=0 status=
  # Each node has a CUDA context of its own, which takes hundreds of MiB of the GPU. A failure is shown at once, in case
  # the run is cut short.
  while IFS= read -r line; do
    [[ $line =~ ^gpu-kit\ status\ ([0-9]+)$ ]] && status=${BASH_REMATCH[1]} && continue
    echo "$line"
    [[ $line =~ ^test\ result:\ [A-Za-z]+\.\ ([0-9]+)\ passed ]] && passed=${BASH_REMATCH[1]}
    [[ $line =~ (skipped|SKIPPED)\ [^\ ]+:\  ]] && skipped=$((skipped + 1))
  done < <(
    set +e
    PSLITE_TEST_ROOT=$kit RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} \
      "$kit/conformance-tests" --nocapture "$filter" "${@:2}" 2>&1
    printf '\ngpu-kit status %d\n' $?
  )
  # A test that says that it skips counts as passed.
  passed=$((passed - skipped))
  if [[ $status != 0 ]]; then
    failed "$1 ended with status $status"
  elif ((passed <= 0)); then
    failed "none of $1 ran"
  else
    notes+=("Of $1, $passed passed and $skipped said that they skip.")
  fi
}

tests() {
  run_tests 'the conformance tests'
  if has_rdma; then
    run_tests 'the conformance tests over RDMA' --ignored
  else
    notes+=("SKIPPED the conformance tests over RDMA: $no_rdma")
  fi
}

kit=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/gpu-kit-speeds.sh
source "$kit/speeds.sh"

no_rdma='this host has no active RDMA port.'
caveat='ON THE TEST DOUBLE of the driver: no GPU was used, and the figures mean nothing.'
is_double='' is_small='' filter=gpu parts=()
while (($# > 0)); do
  case $1 in
    --double) is_double=1 ;;
    --small) is_small=1 ;;
    --filter)
      (($# > 1)) || stop 2 '--filter needs a text'
      filter=$2
      shift
      ;;
    doctor | speeds | benchmark | tests) parts+=("$1") ;;
    -h | --help) usage && exit ;;
    *) stop 2 "'$1' is neither a part nor an option; see run.sh --help" ;;
  esac
  shift
done
# The longest part comes last, so that a run which is cut short has the figures.
((${#parts[@]} > 0)) || parts=(doctor speeds benchmark tests)

# What is left of a job in the shell would change what is measured. The library's GPU settings stay, for tuning.
for name in "${!DMLC_@}" "${!BYTEPS_@}" "${!TEST_NUM_@}" "${!PS_@}" BENCHMARK_NTHREAD TOTAL_DURATION \
  ENABLE_RECV_BUFFER; do
  case $name in
    PS_GPU_* | PS_RDMA_*) echo "With $name=${!name}" ;;
    *) unset "$name" ;;
  esac
done

if [[ $is_double ]]; then
  export LD_LIBRARY_PATH=$kit/build/tests/cuda
  unset PSLITE_TEST_GPU
else
  export PSLITE_TEST_GPU=real
fi

status=0
names=$("$kit/build/tests/gpu_copies") || status=$?
((status != 3)) || stop 3 'there is no GPU to test. If the driver is in a folder of its own, set LD_LIBRARY_PATH'
((status == 0)) || stop 1 "the kit's programs do not run on this host. They need $(<"$kit/needs.txt")"
mapfile -t gpus <<<"$names"
for device in "${!gpus[@]}"; do echo "GPU $device: ${gpus[device]}"; done
if [[ $is_double ]]; then
  echo "$caveat"
elif [[ ${gpus[0]} == 'Test double'* ]]; then
  stop 3 'the driver is the test double, which is no GPU. Take it out of LD_LIBRARY_PATH, or give --double'
fi

for part in "${parts[@]}"; do
  printf '\n== %s (after %d s)\n' "$part" "$SECONDS"
  case $part in
    doctor) "$kit/build/pslite" doctor || failed 'pslite doctor found an error' ;;
    speeds) speeds ;;
    benchmark) benchmark ;;
    tests) tests ;;
  esac
done

# Whoever sees only the end of the output has the results.
printf '\n== Summary of %s, on %s (after %d s)\n' "${parts[*]}" "${gpus[0]}" "$SECONDS"
((${#notes[@]} == 0)) || printf '%s\n' "${notes[@]}"
[[ ! $is_double ]] || echo "$caveat"
if ((${#failures[@]} > 0)); then
  printf 'FAILED: %s\n' "${failures[@]}"
  exit 1
fi
echo PASSED
