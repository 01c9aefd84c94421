#!/bin/sh
# Builds rete, installs CLIPS, and compares the two. The arguments are those of compare.py.
set -eu
cd "$(dirname "$0")/.."
benches/setup.sh
cargo build --release --workspace
exec target/venv/bin/python benches/compare.py --binaries "${CARGO_TARGET_DIR:-target}/release" "$@"
