#!/bin/sh
# Install or upgrade edge-daemon as a systemd service, on 64-bit Raspberry Pi OS or another Debian.
#
#   sudo deploy/install.sh [--wheels DIR] [--extras metrics,heic,c2pa]
#
# With --wheels, nothing is fetched: DIR is what deploy/wheels.sh wrote on a machine with a network.
set -eu

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

source=$(cd "$(dirname "$0")/.." && pwd)
wheels='' extras=''
while [ $# -gt 0 ]; do
    case $1:$# in
        --wheels:1 | --extras:1) fail "$1 needs a value" ;;
        --wheels:*) wheels=$2 ;;
        --extras:*) extras="[$2]" ;;
        *) fail "usage: install.sh [--wheels DIR] [--extras LIST]" ;;
    esac
    shift 2
done
python=${PYTHON:-/usr/bin/python3}
[ "$(id -u)" = 0 ] || fail "run this with sudo"
[ "$(getconf LONG_BIT)" = 64 ] || fail "this needs a 64-bit system"
"$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' || fail "this needs Python 3.11 or later, and python3-venv"

# Each version gets a folder of its own, so that a failed upgrade leaves the running one whole.
umask 022
mkdir -p /opt/edge-daemon.d
release=$(mktemp -d /opt/edge-daemon.d/XXXXXX)
trap 'rm -rf "$release"' EXIT
chmod 755 "$release"
"$python" -m venv "$release"
if [ -n "$wheels" ]; then
    "$release/bin/pip" install --quiet --no-index --find-links "$wheels" "edge-daemon$extras"
else
    "$release/bin/pip" install --quiet --constraint "$source/deploy/requirements.txt" "$source$extras"
fi
cp -r "$source/docs" "$release/docs"

id edge-daemon > /dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin edge-daemon
install -d -o edge-daemon -g edge-daemon -m 700 /var/lib/edge-daemon /var/cache/edge-daemon
[ -e /etc/edge-daemon/config.yaml ] || install -D -m 644 "$source/deploy/config.yaml" /etc/edge-daemon/config.yaml

echo "Compiling the kernels for this processor..."
cd /
runuser -u edge-daemon -- env NUMBA_CACHE_DIR=/var/cache/edge-daemon "$release/bin/python" -c \
    'import edge_daemon.service.core, edge_daemon.engines.edge, edge_daemon.engines.decoupled'
"$release/bin/edge-daemon" check-config /etc/edge-daemon/config.yaml > /dev/null

previous=$(readlink /opt/edge-daemon || true)
trap - EXIT
ln -sfn "$release" /opt/edge-daemon
ln -sfn /opt/edge-daemon/bin/edge-daemon /usr/local/bin/edge-daemon
install -m 644 "$source/deploy/systemd/edge-daemon.service" /etc/systemd/system/
systemctl enable edge-daemon
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl restart edge-daemon
else
    echo "systemd is not running here, so the service starts at the next boot."
fi
case $previous in /opt/edge-daemon.d/?*) rm -rf "$previous" ;; esac
echo "Installed. To let a user ask: sudo adduser USER edge-daemon. To enrol: sudo edge-daemon enroll DIR."
