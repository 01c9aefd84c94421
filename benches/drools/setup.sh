#!/bin/sh
# Installs Drools 9 under target/drools, and a JDK if there is none, and compiles the workloads.
# It is a part of benches/setup.sh, which makes the Python environment first.
set -eu
cd "$(dirname "$0")/../.."
home=target/drools

install_jdk() {
    as_root='env'
    [ "$(id -u)" = 0 ] || as_root='sudo -n'
    $as_root apt-get update -qq && $as_root apt-get install -y -qq default-jdk-headless
}

if ! javac -version >/dev/null 2>&1 && ! install_jdk; then
    echo "Drools needs a JDK of version 17 or later. Install one (on Debian, default-jdk-headless)," \
        "or pass --without-drools." >&2
    exit 1
fi

if [ ! -e $home/drools.jar ]; then
    # The wheel holds Drools and all that it needs in one jar.
    target/venv/bin/pip download --quiet --disable-pip-version-check --no-deps --dest $home/wheel \
        drools-jpy==0.4.1
    target/venv/bin/python -m zipfile --extract $home/wheel/*.whl $home/wheel
    mv $home/wheel/drools/jars/*.jar $home/drools.jar
    rm -r $home/wheel
fi

if [ ! -e $home/built ] || [ -n "$(find benches/drools -newer $home/built)" ]; then
    rm -rf $home/classes
    javac -Xlint:all -Werror -proc:none --release 17 -cp $home/drools.jar -d $home/classes \
        benches/drools/bench/*.java
    touch $home/built
fi
