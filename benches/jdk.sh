#!/bin/sh
# Installs a JDK, for Drools and Flink, if there is none.
set -eu

install_jdk() {
    as_root='env'
    [ "$(id -u)" = 0 ] || as_root='sudo -n'
    $as_root apt-get update -qq && $as_root apt-get install -y -qq default-jdk-headless
}

if ! javac -version >/dev/null 2>&1 && ! install_jdk; then
    echo "Drools and Flink need a JDK of version 17 or later. Install one (on Debian," \
        "default-jdk-headless), or pass --without-drools --without-flink." >&2
    exit 1
fi
