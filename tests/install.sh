#!/usr/bin/env bash
# Installs the last commit as users do, from a git URL and from packages, and runs an example with each
# outside the checkout, alone and on a peer. It also runs the tests of each package as it is shipped.
# Arguments go to `cargo install`; `--debug` is quicker.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
export XDG_STATE_HOME=$work/state
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target/install}

check() {
    local bin=$1/bin url command
    mkdir "$1/home" && cd "$1/home"
    command=$("$bin/rete" example traffic | tail -n 1)
    cd traffic
    PATH=$bin:$PATH bash -c "$command" | LC_ALL=C sort | diff - expected.txt
    exec 3< <(exec "$bin/rete-peer" --http 127.0.0.1:0 --listen /ip4/127.0.0.1/tcp/0)
    local peer=$! same=0
    read -r -t 60 _ _ url <&3 &&
        PATH=$bin:$PATH bash -c "$command --peer ${url#http=}" | LC_ALL=C sort | diff - expected.txt || same=1
    kill "$peer"
    return "$same"
}

cd "$work"
cargo install --locked --git "file://$root" --root "$work/git" "$@" rete-node
check "$work/git"

# The packages stand in a local registry, with all that they depend on.
git clone --quiet "$root" "$work/clone" && cd "$work/clone"
cargo package --locked --no-verify --target-dir "$work" --workspace --exclude rete-tests --exclude rete-testnet \
    --exclude rete-floor --exclude rete-python
cargo vendor --locked --quiet --respect-source-config --versioned-dirs "$work/registry" >/dev/null
for package in "$work"/package/*.crate; do
    tar -xzf "$package" -C "$work/registry"
    sum=$(sha256sum <"$package")
    echo "{\"files\": {}, \"package\": \"${sum%% *}\"}" >"$work/registry/$(basename "$package" .crate)/.cargo-checksum.json"
done
cd "$work" && rm -rf clone && mkdir .cargo
printf '[source.crates-io]\nreplace-with = "local"\n[source.local]\ndirectory = "registry"\n' >.cargo/config.toml
for package in "$work"/package/*.crate; do
    tar -xzf "$package"
    (cd "$(basename "$package" .crate)" && cargo test --quiet)
done
cargo install --locked --root "$work/packages" "$@" rete-node
check "$work/packages"
echo "Both installations work."
