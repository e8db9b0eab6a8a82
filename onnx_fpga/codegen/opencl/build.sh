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

# With acceleration stack 1.2.1, the Arria 10 card loads only what sign_aocx.sh has been over.
# NULL keys suit a card that has been given no root key. Then the script asks twice to go on.
root_key=NULL
signing_key=NULL
sign() {
    case "$goal $board" in seed*\ pac_a10) ;; *) return 0 ;; esac
    if [ -e signed ]; then return 0; fi
    signer=${AOCL_BOARD_PACKAGE_ROOT:-}/linux64/libexec/sign_aocx.sh
    if [ ! -f "$signer" ]; then
        echo "the bitstream is not signed, as AOCL_BOARD_PACKAGE_ROOT has no sign_aocx.sh. If the" \
            "card's acceleration stack is 1.2.1, source its init_env.sh and build again, which" \
            "then only signs" >&2
        return 0
    fi
    if [ ! -e from-aoc.aocx ]; then mv kernels.aocx from-aoc.aocx; fi
    rm -f signing.aocx
    printf 'Y\nY\n' | bash "$signer" -H openssl_manager -r "$root_key" -k "$signing_key" \
        -i from-aoc.aocx -o signing.aocx >sign.log 2>&1 || fail sign_aocx.sh sign.log
    mv signing.aocx kernels.aocx 2>>sign.log || fail sign_aocx.sh sign.log
    : >signed
}

fail() {
    echo "$1 failed. The end of $PWD/$2:" >&2
    tail -n 15 "$2" >&2
    exit 1
}

# The source's checksum becomes part of a kernel's name. By it, the host knows the bitstream.
stamp=$(sha256sum kernels.cl | cut -c 1-12)
build=builds/$stamp-$label-$goal
if [ -e "$build/finished" ]; then
    echo "$build is already built; delete it to build it again"
    cd "$build"
    sign
    exit 0
fi

# Version 19.4 is 1904.
banner=$(aoc -version 2>&1 || true)
version=$(echo "$banner" | sed -n 's/^.*Version \([0-9][0-9]*\)\.\([0-9]\).*$/\10\2/p' | head -n 1)
if [ -z "$version" ]; then
    echo "'aoc -version' names no version: check the SDK's installation" >&2
    exit 1
fi

set -- "-board=$board" "-D$first_kernel=${first_kernel}_$stamp" -v -report
# The kernels' latencies assume that chains of float additions become trees.
if [ "$version" -lt 2102 ]; then set -- "$@" -fp-relaxed; else set -- "$@" -ffp-reassociate; fi
# Designs saved in formats 1 and 2 use __fpga_reg, which only the Pro edition documents.
case "$banner" in *"Standard Edition"*) set -- "$@" -D__fpga_reg= ;; esac
if [ "$goal" != report ]; then
    set -- "$@" "-seed=${goal#seed}" -o kernels.aocx
elif [ "$version" -lt 1800 ]; then
    set -- "$@" -c
else
    set -- "$@" -rtl
fi

mkdir -p "$build"
cp kernels.cl report.json "$build"
cd "$build"
echo "aoc $* kernels.cl" | tee aoc.log
echo "The log is $PWD/aoc.log"
aoc "$@" kernels.cl >>aoc.log 2>&1 || fail aoc aoc.log
: >finished
sign
