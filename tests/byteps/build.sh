#!/usr/bin/env bash
# Usage: build.sh mxnet|pytorch|tensorflow PYTHON SOURCE_ARCHIVE FOLDER bundled|bundled-quick
#        build.sh mxnet|pytorch|tensorflow PYTHON SOURCE_ARCHIVE FOLDER ours [BUILT_PATH...]
#
# Builds BytePS's server and one plugin through its own setup.py, and installs them in FOLDER/site. `ours` puts
# this project in place of its ps-lite, with the given paths that are already built. Run it from the project's root.
# `bundled-quick` optimises nothing that depends on ps-lite, and finds the rest in the cache that `ours` has filled.
set -euo pipefail

framework=$1 python=$(realpath --no-symlinks "$2") archive=$3 folder=$(realpath --canonicalize-missing "$4") ps_lite=$5
shift 5
here=$(realpath "$(dirname "$0")")

rm -rf "$folder"
mkdir -p "$folder/source" "$folder/nccl/lib" "$folder/bin"
tar --extract --file "$archive" --directory "$folder/source" --strip-components=1 --no-same-owner

if [[ $ps_lite == ours ]]; then
  swapped=$folder/source/3rdparty/ps-lite
  rm -rf "$swapped"
  mkdir "$swapped"
  # Times are kept, so that the make which setup.py runs finds the built paths current.
  tar --create --format=posix --anchored --exclude={./.git,./build,./deps,./target} . |
    tar --extract --directory "$swapped"
  (($# == 0)) || cp --archive --parents "$@" "$swapped"
elif [[ $ps_lite == bundled-quick ]]; then
  export UNOPTIMISED=3rdparty/ps-lite
  (cd "$folder/source/$UNOPTIMISED" && "$here/quick-ps-lite.sh" ../../zeromq-4.1.4.tar.gz)
else
  # Its makefile would download the ZeroMQ that the archive already holds. With CI set, setup.py leaves out `-j`.
  export WGET='cp -t .' ZMQ_URL=../../zeromq-4.1.4.tar.gz ADD_CFLAGS=-D_GLIBCXX_USE_CXX11_ABI=0 CI=true
fi

ln -s "$here/no_gpu/include" "$folder/nccl/include"
ar rc "$folder/nccl/lib/libnccl_static.a"
# Found through PATH, because setup.py would split a path in CC at its spaces.
ln -s "$here/compile.sh" "$folder/bin/byteps-cc"
export PATH=$folder/bin:$PATH CCACHE_DIR=$folder/../ccache CCACHE_BASEDIR=$folder
export BYTEPS_NCCL_HOME=$folder/nccl BYTEPS_WITHOUT_MXNET=1 BYTEPS_WITHOUT_PYTORCH=1 BYTEPS_WITHOUT_TENSORFLOW=1
export "BYTEPS_WITH_${framework^^}=1" "BYTEPS_WITHOUT_${framework^^}=0"
# setup.py deletes a link among CUDA's stubs, which must not be the host's.
mkdir -p "$folder/source/cuda/lib64/stubs"
ln -s "$here/no_gpu/include" "$folder/source/cuda/include"
ar rc "$folder/source/cuda/lib64/libcudart.a"
export BYTEPS_CUDA_HOME=cuda
unset MAKEFLAGS MFLAGS

echo "building BytePS ($framework, $ps_lite), which takes a few minutes. The log is $folder/build.log"
CC=byteps-cc "$python" -m pip install --verbose --no-index --no-deps --no-build-isolation --no-cache-dir \
  --target "$folder/site" "$folder/source" >"$folder/build.log" 2>&1 || {
  tail -n 80 "$folder/build.log" >&2
  exit 1
}
