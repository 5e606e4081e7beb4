#!/bin/bash
# The operator's main job under a real systemd. script/test-boot runs this as root, with the checkout at /mnt.
set -euo pipefail
trap 'echo "failed at line $LINENO" >&2; journalctl -u edge-daemon -n 30 --no-pager >&2' ERR
cp -r /mnt/examples /srv/ && chmod -R a+rX /srv/examples && cd /srv
config=/etc/edge-daemon/config.yaml drop_ins=/etc/systemd/system/edge-daemon.service.d
passed=0

step() { echo "ok: $*" && passed=$((passed + 1)); }
says() { # TEXT STATUS COMMAND...: the command prints the text, and exits with that status
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    if [ "$status" != "$2" ] || ! grep -q -- "$1" <<< "$output"; then
        echo "expected '$1' and status $2 from '${*:3}', and got status $status: $output" >&2
        return 1
    fi
}
eventually() { for _ in $(seq 240); do "$@" > /dev/null 2>&1 && return; sleep 0.5; done; "$@"; }
shown() { systemctl show --value --property "$1" edge-daemon; }
ask() { runuser -u camera -- edge-daemon classify --json "$@" examples/query/sd-vae-2.png; }

/mnt/deploy/install.sh --wheels /mnt/build/wheels --extras metrics --web | tee /srv/installed
says "service: active" 0 edge-daemon doctor
step "it installs and starts"

useradd --groups edge-daemon camera && useradd stranger
says "10 real, 10 sd-vae" 0 edge-daemon enroll examples/enroll
says '"profile": "default"' 0 ask
says "you may not use" 2 runuser -u camera -- edge-daemon enroll examples/enroll
says "you may not use" 2 runuser -u stranger -- edge-daemon classify examples/query
says "wrote" 0 edge-daemon explain examples/query/real-1.png
step "root enrols, a member of the group asks, and others cannot"

web() { curl --silent --header "Authorization: Bearer $(grep -o 'token=[0-9a-f]*' /srv/installed | cut -d= -f2)" "${@:2}" "http://127.0.0.1:8080/v1/$1"; }
says '"profile":"default"' 0 web classify --data-binary @examples/query/real-1.png
says '"timeline"' 0 web classify --data-binary @/mnt/tests/cases/vfr.mp4
says '"subject":"daemon"' 0 web doctor
says "unauthorized" 0 curl --silent http://127.0.0.1:8080/v1/status
step "the web service answers with the installer's token"

mkdir /srv/inbox && cp /mnt/tests/cases/vfr.mp4 /srv/
printf 'EDGE_DAEMON_WATCH=/srv/inbox\nOPTIONS=--existing --profile built-in\n' > /etc/edge-daemon/watch/inbox.env
echo EDGE_DAEMON_WATCH=/srv/vfr.mp4 > /etc/edge-daemon/watch/door.env
echo EDGE_DAEMON_WATCH=rtsp://admin:hunter2@127.0.0.1:8554/live > /etc/edge-daemon/watch/yard.env
systemctl --quiet enable --now edge-daemon-watch@{inbox,door,yard}
cp examples/query/real-1.png /srv/inbox/
eventually says '"profile": "built-in".*/srv/inbox/real-1.png' 0 journalctl -u edge-daemon-watch@inbox
eventually says '"event": "picture".*"source": "door"' 0 journalctl -u edge-daemon-watch@door
eventually says '"event": "lost"' 0 journalctl -u edge-daemon-watch@yard
says "^0$" 1 grep -c hunter2 <(journalctl; systemctl status edge-daemon-watch@yard)
systemctl --quiet disable --now edge-daemon-watch@{door,yard}
step "watchers of a folder and of streams report to the journal, which holds no password"

sed -i 's/^engine: edge/engine: fsd/' $config && systemctl reload edge-daemon
says "fsd, model" 0 edge-daemon status
sed -i 's/^engine: fsd/engine: edge/' $config && systemctl reload edge-daemon
install -d -m 700 /opt/private && cp -r /mnt/models/edge /opt/private/ && echo "model: /opt/private/edge" >> $config
says "cannot be read: Permission denied" 2 edge-daemon reload
says "cannot read /opt/private/edge" 2 edge-daemon doctor
sed -i '/^model:/d' $config
step "it reloads, and names a model that it cannot read"

mkdir -p $drop_ins && printf '[Service]\nWatchdogSec=5\nRestartSec=1\nTimeoutAbortSec=1\n' > $drop_ins/quick.conf
systemctl daemon-reload && systemctl restart edge-daemon
frozen=$(shown MainPID) && kill -STOP "$frozen"
restarted() { [ "$(shown NRestarts)" != 0 ] && [ "$(shown MainPID)" != "$frozen" ] && systemctl is-active edge-daemon; }
eventually restarted
says '"profile": "default"' 0 ask
says "Watchdog timeout" 0 journalctl -u edge-daemon
rm $drop_ins/quick.conf && systemctl daemon-reload
step "the watchdog restarts a frozen daemon"

edge-daemon keys add door > /dev/null && edge-daemon keys add gone > /dev/null && edge-daemon keys revoke gone > /dev/null
chmod a+r ./*.key
printf 'endpoint: [ipc:///run/edge-daemon/query.sock, "tcp://0.0.0.0:5555"]\nmetrics: 9100\n' >> $config
systemctl restart edge-daemon 2> /dev/null || true
says "the unit has no network" 2 edge-daemon doctor
says "FAULT   service: it .*\(cannot start\|restarts\)" 2 edge-daemon doctor
says "network.conf" 0 journalctl -u edge-daemon
step "doctor finds a restart loop, and the missing drop-in behind it"

install -D -m 644 /opt/edge-daemon/network.conf $drop_ins/network.conf
systemctl daemon-reload && systemctl restart edge-daemon
says '"ok": true' 0 ask --endpoint tcp://127.0.0.1:5555 --key door.key
says "revoked" 2 ask --endpoint tcp://127.0.0.1:5555 --key gone.key
says "key" 2 ask --endpoint tcp://127.0.0.1:5555
says "turned away" 0 journalctl -u edge-daemon
says "edge_daemon_verdicts_total" 0 curl --silent http://127.0.0.1:9100/metrics
step "it serves TCP and metrics with the drop-in"

old=$(readlink /opt/edge-daemon)
/mnt/deploy/install.sh --wheels /mnt/build/wheels
[ "$(readlink /opt/edge-daemon)" != "$old" ] && [ ! -e "$old" ]
says "edge_daemon_verdicts_total" 0 curl --silent http://127.0.0.1:9100/metrics
says '"profile": "default"' 0 ask
says '"engine"' 0 web status
cp examples/query/real-2.png /srv/inbox/
eventually says /srv/inbox/real-2.png 0 journalctl -u edge-daemon-watch@inbox
step "an upgrade keeps the extras, the services and the profile"

old=$(readlink /opt/edge-daemon)
mkdir /srv/broken && cp -r /mnt/deploy /mnt/docs /mnt/examples /srv/broken/
sed -i 's/edge-daemon serve$/edge-daemon serve --engine absent/' /srv/broken/deploy/systemd/edge-daemon.service
says "The old one is back and answers" 2 /srv/broken/deploy/install.sh --wheels /mnt/build/wheels
[ "$(readlink /opt/edge-daemon)" = "$old" ]
says '"profile": "default"' 0 ask
says "service: active" 0 edge-daemon doctor
step "a version that does not start is replaced by the old one"

echo "booted: $passed passed, 0 failed"
