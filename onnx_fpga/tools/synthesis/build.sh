#!/bin/sh
# Builds kernels.cl with Intel's offline compiler, in a folder of its own under builds/.
#   ./build.sh report    aoc's estimates only, in minutes
#   ./build.sh [SEED]    a bitstream, in hours
set -eu
cd "$(dirname "$0")"

board=@BOARD@
label=@LABEL@
first_kernel=@KERNEL@

case "${1:-1}" in
    report) goal=report ;;
    *[!0-9]*) echo "usage: build.sh [report | SEED]" >&2; exit 2 ;;
    *) goal=seed${1:-1} ;;
esac

if ! command -v aoc >/dev/null; then
    echo "aoc is not on PATH: source init_opencl.sh from Intel's FPGA SDK for OpenCL" >&2
    exit 127
fi

# The source's checksum becomes part of a kernel's name. By it, the host knows the bitstream.
stamp=$(sha256sum kernels.cl | cut -c 1-12)
build=builds/$stamp-$label-$goal
if [ -e "$build/finished" ]; then
    echo "$build is already built; delete it to build it again"
    exit 0
fi

major=$(aoc -version 2>&1 | sed -n 's/^.*Version \([0-9][0-9]*\)\..*$/\1/p' | head -n 1)
if [ -z "$major" ]; then
    echo "'aoc -version' names no version: check the SDK's installation" >&2
    exit 1
fi

set -- "-board=$board" "-D$first_kernel=${first_kernel}_$stamp" -v -report
# The kernels' latencies assume that chains of float additions become trees.
if [ "$major" -lt 20 ]; then set -- "$@" -fp-relaxed; else set -- "$@" -ffp-reassociate; fi
if [ "$goal" != report ]; then
    set -- "$@" "-seed=${goal#seed}" -o kernels.aocx
elif [ "$major" -lt 18 ]; then
    set -- "$@" -c
else
    set -- "$@" -rtl
fi

mkdir -p "$build"
cp kernels.cl report.json "$build"
cd "$build"
echo "aoc $* kernels.cl" | tee aoc.log
echo "The log is $PWD/aoc.log"
if ! aoc "$@" kernels.cl >>aoc.log 2>&1; then
    echo "aoc failed. The end of $PWD/aoc.log:" >&2
    tail -n 15 aoc.log >&2
    exit 1
fi
: >finished
