#!/usr/bin/env bash
# Usage: local_multi_workers.sh SERVERS WORKERS PROGRAM [ARGUMENT...]
#
# Like local.sh, but one process is all the workers, by starting that many customers.
# Each process gets its role as a last argument.
# shellcheck source=tests/local_job.sh
source "$(dirname "$0")/local_job.sh" || exit

plan_job "$@"
start_nodes 1 scheduler scheduler
start_nodes "$DMLC_NUM_SERVER" server server
start_nodes 1 worker worker
await_nodes
