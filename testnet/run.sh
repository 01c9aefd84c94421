#!/bin/sh
cargo build --release --workspace --manifest-path "$(dirname "$0")/../Cargo.toml" && exec "${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/release/rete-testnet" "$@"
