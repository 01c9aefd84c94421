#!/usr/bin/env bash
# Builds `rete` and `rete-peer` for this machine, or for the target that is named, and packs them with their
# licences as target/dist/rete-VERSION-TARGET.tar.gz, beside a checksum.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${CARGO_TARGET_DIR:-target}
target=${1:-$(rustc --print host-tuple)}
cargo build --locked --release --package rete-node ${1:+--target "$1"}
built=$root/${1:+$1/}release
suffix=$([[ $target == *windows* ]] && echo .exe || true)

name=rete-$(cargo pkgid --package rete-node | sed 's/.*[#@]//')-$target
mkdir -p "$root/dist/$name"
cp "$built/rete$suffix" "$built/rete-peer$suffix" README.md CHANGELOG.md LICENSE-* "$root/dist/$name"
cd "$root/dist"
tar -czf "$name.tar.gz" "$name"
rm -r "$name"
openssl dgst -sha256 -r "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$PWD/$name.tar.gz"
