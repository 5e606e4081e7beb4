#!/bin/sh
# Install or upgrade edge-daemon as a systemd service, on 64-bit Raspberry Pi OS or another Debian.
#
#   sudo deploy/install.sh [--wheels DIR] [--extras metrics,heic,c2pa] [--drop-extras] [--web]
#
# --web adds the HTTP API and the console, as a second service.
# An upgrade keeps the installed extras, unless --drop-extras is given. If the new version does not answer, the old
# one is put back.
# With --wheels, nothing is fetched: DIR is what deploy/wheels.sh wrote on a machine with a network.
set -eu

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

source=$(cd "$(dirname "$0")/.." && pwd)
wheels='' extras='' keep=yes web=''
while [ $# -gt 0 ]; do
    case $1:$# in
        --wheels:1 | --extras:1) fail "$1 needs a value" ;;
        --wheels:*) wheels=$2 && shift ;;
        --extras:*) extras=$2 && shift ;;
        --web:*) web=yes ;;
        --drop-extras:*) keep='' ;;
        *) fail "usage: install.sh [--wheels DIR] [--extras LIST] [--drop-extras] [--web]" ;;
    esac
    shift
done
python=${PYTHON:-/usr/bin/python3}
[ "$(id -u)" = 0 ] || fail "run this with sudo"
[ "$(getconf LONG_BIT)" = 64 ] || fail "this needs a 64-bit system"
"$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' || fail "this needs Python 3.11 or later, and python3-venv"

previous=$(readlink /opt/edge-daemon || true)
for pair in metrics:prometheus_client heic:pillow_heif c2pa:c2pa lightgbm:lightgbm catboost:catboost report:matplotlib train:diffusers web:uvicorn; do
    for found in "$previous"/lib/python3*/site-packages/"${pair#*:}"; do
        if [ -n "$keep" ] && [ -n "$previous" ] && [ -d "$found" ]; then extras=${extras:+$extras,}${pair%:*}; fi
    done
done
if [ -n "$keep" ] && systemctl --quiet is-enabled edge-daemon-web 2> /dev/null; then web=yes; fi
[ -z "$web" ] || extras=${extras:+$extras,}web
extras=${extras:+[$extras]}

# Each version gets a folder of its own, so that a failed upgrade leaves the running one whole.
umask 022
mkdir -p /opt/edge-daemon.d
release=$(mktemp -d /opt/edge-daemon.d/XXXXXX)
trap 'rm -rf "$release"' EXIT
chmod 755 "$release"
"$python" -m venv "$release"
if [ -n "$wheels" ]; then
    "$release/bin/pip" install --quiet --no-index --find-links "$wheels" "edge-daemon$extras" ||
        fail "$wheels lacks a wheel for edge-daemon$extras: give deploy/wheels.sh those extras. Nothing was changed."
else
    "$release/bin/pip" install --quiet --constraint "$source/deploy/requirements.txt" "$source$extras"
fi
cp -r "$source/docs" "$source/examples" "$source/deploy/systemd/network.conf" "$release/"
chmod -R a+rX "$release"

id edge-daemon > /dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin edge-daemon
install -d -o edge-daemon -g edge-daemon -m 700 /var/lib/edge-daemon /var/cache/edge-daemon
[ -e /etc/edge-daemon/config.yaml ] || install -D -m 644 "$source/deploy/config.yaml" /etc/edge-daemon/config.yaml

echo "Compiling the kernels for this processor..."
cd /
runuser -u edge-daemon -- env NUMBA_CACHE_DIR=/var/cache/edge-daemon "$release/bin/python" -c \
    'import edge_daemon.service.core, edge_daemon.engines.edge.engine, edge_daemon.engines.decoupled.engine'
"$release/bin/edge-daemon" check-config /etc/edge-daemon/config.yaml > /dev/null ||
    fail "the new version cannot use these settings. Nothing was changed."

unit=/etc/systemd/system/edge-daemon.service
[ ! -e "$unit" ] || cp "$unit" "$release/previous.service"

# Make a version and its unit the installed ones, and wait until it answers.
activate() {
    ln -sfn "$1" /opt/edge-daemon
    ln -sfn /opt/edge-daemon/bin/edge-daemon /usr/local/bin/edge-daemon
    install -m 644 "$2" "$unit"
    systemctl --quiet enable edge-daemon
    if [ ! -d /run/systemd/system ]; then
        echo "systemd is not running here, so the service starts at the next boot."
        return
    fi
    systemctl daemon-reload
    systemctl reset-failed edge-daemon 2> /dev/null || true
    systemctl restart edge-daemon && "$1/bin/edge-daemon" status --config /etc/edge-daemon/config.yaml > /dev/null
}

trap - EXIT
if ! activate "$release" "$source/deploy/systemd/edge-daemon.service"; then
    journalctl --unit edge-daemon --lines 15 --no-pager --output cat >&2 || true
    if [ ! -d "$previous" ] || [ ! -e "$release/previous.service" ]; then
        systemctl stop edge-daemon
        fail "the service does not start. Mend what its log above names, then run: systemctl start edge-daemon"
    fi
    activate "$previous" "$release/previous.service" && outcome="is back and answers" || outcome="is back, but does not answer either"
    rm -rf "$release"
    fail "the new version did not answer. The old one $outcome."
fi
if [ -n "$web" ]; then
    if [ ! -e /var/lib/edge-daemon/tokens.json ]; then # made here, so that it never reaches the journal
        token=$("$release/bin/edge-daemon" web token add operator --operator --config /etc/edge-daemon/config.yaml)
        echo "Sign in to the console at http://127.0.0.1:8080/#token=$token (shown only once)."
    fi
    install -m 644 "$source/deploy/systemd/edge-daemon-web.service" /etc/systemd/system/
    systemctl --quiet enable edge-daemon-web
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        systemctl restart edge-daemon-web || fail "the daemon answers, but the web service does not start: see journalctl -u edge-daemon-web"
    fi
elif [ -e /etc/systemd/system/edge-daemon-web.service ]; then
    systemctl --quiet disable --now edge-daemon-web
fi
install -m 644 "$source/deploy/systemd/edge-daemon-watch@.service" /etc/systemd/system/
install -d -m 700 /etc/edge-daemon/watch
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart 'edge-daemon-watch@*'
fi
find /opt/edge-daemon.d -mindepth 1 -maxdepth 1 ! -path "$release" -exec rm -rf {} +
find /var/cache/edge-daemon -mindepth 1 -maxdepth 1 ! -newer "$release/pyvenv.cfg" -exec rm -rf {} + # older kernels
echo "Installed. To let a user ask: sudo adduser USER edge-daemon. To enrol: sudo edge-daemon enroll DIR."
