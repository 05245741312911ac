#!/usr/bin/env bash
# Usage: local.sh SERVERS WORKERS PROGRAM [ARGUMENT...]
#
# Runs a job on loopback, with a process for each node, and fails if one of them does.
# The scheduler's port is DMLC_PS_ROOT_PORT, or 8000.
# shellcheck source=tests/local_job.sh
source "$(dirname "$0")/local_job.sh" || exit

plan_job "$@"
start_nodes 1 scheduler
start_nodes "$DMLC_NUM_SERVER" server
start_nodes "$DMLC_NUM_WORKER" worker
await_nodes
