#!/bin/sh
# Sourced by the other scripts.

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
mkdir -p "$tools/bin"

# give_up TOOL ADVICE
give_up() {
    printf 'error: %s is missing and could not be installed.\n%s\n' "$1" "$2" >&2
    exit 1
}

# from_conda_forge PREFIX PACKAGE...
from_conda_forge() {
    prefix=$1
    shift
    command -v micromamba >/dev/null || return 1
    echo "Installing $* from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --root-prefix "$tools/mamba" --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2 && return
    rm -rf "$prefix"
    return 1
}
