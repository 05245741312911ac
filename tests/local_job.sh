# shellcheck shell=bash
# What local.sh and local_multi_workers.sh share: a job's processes on this host.

# How long the other nodes have to report a failure, before they are ended.
GRACE_SECONDS=5
pids=()

refuse() {
  echo "${0##*/}: $1" >&2
  echo "usage: $0 SERVERS WORKERS PROGRAM [ARGUMENT...]" >&2
  exit 2
}

# Takes the script's arguments. Exports the job's settings, and sets `program` to its command.
plan_job() {
  (($# >= 3)) || refuse "three arguments are needed"
  [[ $1 =~ ^[0-9]{1,4}$ ]] || refuse "SERVERS is \"$1\"; allowed: 0 to 9999"
  [[ $2 =~ ^[0-9]{1,4}$ && $2 =~ [1-9] ]] || refuse "WORKERS is \"$2\"; allowed: 1 to 9999"
  command -v -- "$3" >/dev/null || refuse "\"$3\" is no program that can be run"
  export DMLC_NUM_SERVER=$((10#$1)) DMLC_NUM_WORKER=$((10#$2))
  export DMLC_PS_ROOT_URI=127.0.0.1 DMLC_PS_ROOT_PORT=${DMLC_PS_ROOT_PORT:-8000}
  program=("${@:3}")
  # The shell starts them deaf to Ctrl-C.
  trap 'end_nodes; exit 130' INT
  trap 'end_nodes; exit 143' TERM
}

# Usage: start_nodes COUNT ROLE [ARGUMENT...]
start_nodes() {
  local index
  for ((index = 0; index < $1; index++)); do
    DMLC_ROLE=$2 "${program[@]}" "${@:3}" &
    pids+=($!)
  done
}

end_nodes() {
  ((${#pids[@]} == 0)) || kill "${pids[@]}" 2>/dev/null
  wait
}

# Returns the status of the first node to fail. One that fails before it has joined leaves the others waiting.
await_nodes() {
  local index failure=0 status deadline
  while ((${#pids[@]} > 0)); do
    # Each sleep is a process, and many of them would cost a small host a fifth of its goodput.
    sleep 0.2
    for index in "${!pids[@]}"; do
      kill -0 "${pids[index]}" 2>/dev/null && continue
      wait "${pids[index]}"
      status=$?
      unset 'pids[index]'
      ((failure != 0 || status == 0)) || failure=$status deadline=$((SECONDS + GRACE_SECONDS))
    done
    if ((failure != 0 && SECONDS > deadline)); then
      echo "${0##*/}: a node has failed with status $failure, so the other ${#pids[@]} are ended" >&2
      end_nodes
      break
    fi
  done
  return "$failure"
}
