#!/usr/bin/env bash
# Writes `folder` and `expected` anew. The argument is the folder with `rete` and `rete-peer` of the
# release whose format is 1. It takes a little over a minute.
set -euo pipefail
bin=$(cd "${1:?usage: write.sh BINARIES}" && pwd)
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
export XDG_STATE_HOME=$work/state LC_ALL=C
mapfile -t programs <programs.txt

start() {
    mkfifo "$work/ready"
    "$bin/rete-peer" --name a --threads 1 --listen /ip4/127.0.0.1/tcp/0 --http 127.0.0.1:0 "$@" >"$work/ready" &
    peer=$!
    read -r -t 60 _ _ url <"$work/ready"
    rm "$work/ready"
    export RETE_PEER=${url#http=}
}

stop() {
    kill "$peer"
    wait "$peer"
}

# deploy RULES NAME OPTION...
deploy() {
    "$bin/rete" deploy rules/templates.clp "rules/$1.clp" --lateness 4s --idle never --name "${@:2}"
}

feed() {
    "$bin/rete" feed "$1" --input "input/$2.jsonl"
}

first_half() {
    local program words name rules
    for program in "${programs[@]}"; do
        read -r -a words <<<"$program"
        name=${words[0]} rules=${words[0]%-*}
        deploy "${rules/changed/original}" "${words[@]}" --input input/table.jsonl
        feed "$name" first-a
        [ "$rules" != changed ] || deploy changed "${words[@]}"
        feed "$name" first-b
    done
}

# The size of each program's checkpoint, on numbered lines.
checkpoints() {
    "$bin/rete" status --json | grep -o '"checkpoint_bytes": *[0-9]*' | cat -n
}

# The expected output comes from a peer that never stops, and is the same under every plan.
start
first_half
mkdir "$work/expected"
for program in "${programs[@]}"; do
    name=${program%% *}
    file=$work/expected/${name%-*}.txt
    feed "$name" second
    "$bin/rete" watch "$name" --no-follow | sort >"$work/output"
    [ -e "$file" ] || cp "$work/output" "$file"
    diff "$file" "$work/output"
done
stop

# A peer takes no checkpoint when it stops, but does a minute after a program has started or changed.
start --data-dir "$work/folder"
SECONDS=0
first_half
before=$(checkpoints)
((SECONDS < 50)) || { echo "too slow: a checkpoint may cover only a part of the input" >&2 && exit 1; }
while grep -qxFf <(echo "$before") <<<"$(checkpoints)"; do
    ((SECONDS < 300)) || { echo "a program has taken no checkpoint" >&2 && exit 1; }
    sleep 1
done
stop

rm "$work/folder/lock"
chmod -R a+rX "$work/folder"
gzip -9 --no-name "$work/folder"/*
rm -rf folder expected
mv "$work/folder" "$work/expected" .
