#!/usr/bin/env bash
# Usage: sbatch slurm.sh FOLDER PROGRAM [ARGUMENT...]
#
# A job of tables with a scheduler, 2 servers and 4 workers. FOLDER is on a file system that all hosts share, and gets the
# checkpoints and the token. docs/deployment.md explains the script.
#SBATCH --job-name=train
#SBATCH --nodes=3
#SBATCH --ntasks=7
#SBATCH --cpus-per-task=4
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

folder=${1:?pass a shared folder and a program}
shift
mkdir -p "$folder"
if [[ ! -s $folder/token ]]; then
  (umask 077 && head -c 32 /dev/urandom | base64 >"$folder/token")
fi
PS_JOB_TOKEN=$(<"$folder/token")
export PS_JOB_TOKEN PS_RECOVERY_TIMEOUT=5m PS_LOG_FORMAT=json

# srun starts no task again, so each task restarts its own node. The trap also keeps the shell, and with it the task, alive
# until a node that has got SIGTERM has left.
with_restarts() {
  local is_ending=false status
  trap is_ending=true TERM
  for _ in {1..4}; do
    "$@" && return
    status=$?
    "$is_ending" && break
  done
  return "$status"
}
export -f with_restarts

# The cyclic distribution puts the scheduler and the two servers, which are ranks 0 to 2, on different hosts.
srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" --distribution=cyclic --kill-on-bad-exit --wait=0 \
  bash -c 'with_restarts "$@"' node \
  pslite launch --servers 2 --serve --replicas 2 --checkpoints "$folder/checkpoints" --fall-back -- "$@"
