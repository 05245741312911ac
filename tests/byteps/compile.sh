#!/usr/bin/env bash
# The compiler that BytePS's setup.py is given: GCC, with what BytePS needs from a recent one under any ps-lite.
set -euo pipefail

# The bundled ZeroMQ inherits this compiler for its C.
[[ $* == *.cc* ]] || exec gcc "$@"

# Debug information would only slow the build.
flags=(-include memory -g0)
# The string ABI of the MXNet wheel. setup.py asks only the other frameworks for theirs.
[[ -z ${BYTEPS_WITH_MXNET:-} ]] || flags+=(-D_GLIBCXX_USE_CXX11_ABI=0)
[[ $* != *tensorflow/ops.cc* ]] || flags+=(-include byteps/common/common.h -include host_as_gpu.h)
# A function there lacks its `return`, and runs on into other code once optimised.
[[ $* != *ready_table.cc* ]] || flags+=(-O0)
# Files that include a header of that folder.
if [[ -n ${UNOPTIMISED:-} && " $* " == *" -c "* && $(gcc "$@" -MM -MF -) == *"$UNOPTIMISED"* ]]; then
  flags+=(-O0)
fi

exec ccache gcc "$@" "${flags[@]}"
