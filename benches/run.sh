#!/bin/sh
# Builds rete, installs CLIPS, Drools and Flink, and compares them. The arguments are those of compare.py.
set -eu
cd "$(dirname "$0")/.."
without=
for rival in drools flink; do
    case " $* " in *" --without-$rival "*) without="$without --without-$rival" ;; esac
done
# shellcheck disable=SC2086
benches/setup.sh $without
cargo build --release --workspace
exec target/venv/bin/python benches/compare.py --binaries "${CARGO_TARGET_DIR:-target}/release" "$@"
