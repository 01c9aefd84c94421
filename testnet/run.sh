#!/bin/sh
# Builds rete-testnet and runs it with these arguments.
set -eu
root=$(dirname "$0")/..
build() { cargo build --release "$@" --manifest-path "$root/Cargo.toml"; }
case " $* " in
# Only the simulator is built with the bugs, so that rete and rete-peer beside it never have them.
*" --plant "* | *" --plant="*) build --package rete-testnet --features planted-bugs ;;
*) build --workspace ;;
esac
exec "${CARGO_TARGET_DIR:-$root/target}/release/rete-testnet" "$@"
