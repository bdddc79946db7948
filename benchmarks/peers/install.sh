#!/usr/bin/env bash
# Installs the peers that pip cannot put beside icemeta: Java, PostgreSQL and the JDBC drivers from Debian, MinIO and
# SeaweedFS from conda-forge, and MiniStack in an environment of its own. What is already there is left alone.
set -euo pipefail
cache=${ICEMETA_PEERS:-$HOME/.cache/icemeta-peers}
mkdir -p "$cache"

packages=()
command -v javac >/dev/null || packages+=(default-jdk-headless)
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || packages+=(postgresql)
[ -e /usr/share/java/sqlite-jdbc.jar ] || packages+=(libxerial-sqlite-jdbc-java)
[ -e /usr/share/java/postgresql.jar ] || packages+=(libpostgresql-jdbc-java)
if [ ${#packages[@]} -gt 0 ]; then
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        echo "Install these Debian packages, or their like, and run this again: ${packages[*]}" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}"
fi

if [ ! -x "$cache/programs/bin/minio" ] || [ ! -x "$cache/programs/bin/weed" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "MinIO and SeaweedFS come from conda-forge: put micromamba on PATH and run this again." >&2
        exit 1
    fi
    micromamba create -q -y -p "$cache/programs" -c conda-forge minio-server seaweedfs=4.18
fi

if [ ! -x "$cache/ministack/bin/ministack" ]; then
    "${PYTHON:-python3}" -m venv "$cache/ministack"
    "$cache/ministack/bin/pip" install -q ministack==1.5.33
fi
