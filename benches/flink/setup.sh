#!/bin/sh
# Installs Flink 2.3 under target/flink, and compiles the stream workloads.
# It is a part of benches/setup.sh, which makes the Python environment and finds a JDK first.
set -eu
cd "$(dirname "$0")/../.."
home=target/flink
version=2.3.0

if [ ! -e $home/lib ]; then
    # Flink publishes its jars in this wheel too. Three of them are needed.
    target/venv/bin/pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
        --dest $home/wheel apache-flink-libraries==$version
    for part in dist cep connector-files; do
        (cd $home/wheel && jar xf ./*.whl pyflink/lib/flink-$part-$version.jar)
    done
    mv $home/wheel/pyflink/lib $home/lib
    rm -r $home/wheel
fi

if [ ! -e $home/built ] || [ -n "$(find benches/flink -newer $home/built)" ]; then
    rm -rf $home/classes
    javac -Xlint:all,-serial,-path,-classfile,-try -Werror -proc:none --release 17 -cp "$home/lib/*" \
        -d $home/classes benches/flink/bench/*.java
    touch $home/built
fi
