#!/usr/bin/env bash
# Builds the wheel, installs it in a new environment outside the checkout, and runs the linters, the tests and
# a short benchmark there. Arguments go to `maturin build`. RETE_BINARIES is the folder with `rete` and `rete-peer`.
set -euo pipefail
package=$(cd "$(dirname "$0")" && pwd)
RETE_BINARIES=$(cd "${RETE_BINARIES:-$package/../../target/debug}" && pwd)
export RETE_BINARIES PYTHONDONTWRITEBYTECODE=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
install() { pip install --quiet --disable-pip-version-check --no-compile "$@"; }
install maturin==1.17.3
maturin build --locked --manifest-path "$package/Cargo.toml" --out "$work" "$@"
cd "$work"
install --no-index rete-*-abi3-*.whl
python -c 'import rete; rete.Rules("(defrule hello => (println hello))").start().finish()'

install ruff==0.14.0 mypy==1.18.2 pytest==9.2.0 pandas==3.1.2 polars==2.2.0 duckdb==2.0.1 pyarrow==27.0.0 clipspy==1.0.6
ruff check --no-cache "$package"
mypy --config-file "$package/pyproject.toml" "$package/python"
python -m mypy.stubtest rete._native
pytest --quiet -p no:cacheprovider "$package/tests"
python "$package/../../benches/embedded.py" --binaries "$RETE_BINARIES" --scale 0.02 --repeats 1
