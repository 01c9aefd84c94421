#!/bin/sh
# Builds rete, installs CLIPS and Drools, and compares the three. The arguments are those of compare.py.
set -eu
cd "$(dirname "$0")/.."
case " $* " in
*" --without-drools "*) benches/setup.sh --without-drools ;;
*) benches/setup.sh ;;
esac
cargo build --release --workspace
exec target/venv/bin/python benches/compare.py --binaries "${CARGO_TARGET_DIR:-target}/release" "$@"
