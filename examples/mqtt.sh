#!/bin/bash
# Publish a stream's verdicts, and announce them to Home Assistant as a sensor. Needs mosquitto-clients and jq.
#
#   mqtt.sh NAME BROKER PORT [watch's arguments]
set -euo pipefail
name=$1 topic=edge-daemon/$1 broker=(-h "$2" -p "$3" -q 1 -r)

jq -nc --arg name "$name" --arg topic "$topic" '{
    name: $name, unique_id: "edge-daemon-\($name)", state_topic: $topic, json_attributes_topic: $topic,
    value_template: "{{ value_json.verdict }}"
}' | mosquitto_pub "${broker[@]}" -t "homeassistant/sensor/edge-daemon-$name/config" -l

# A lost stream, or the end of this script, must not leave the last verdict standing.
unknown=$(jq -nc '{verdict: "unknown"}')
trap 'mosquitto_pub "${broker[@]}" -t "$topic" -m "$unknown"' EXIT
edge-daemon watch --json --name "$name" "${@:4}" |
    jq -c --unbuffered "select(.event == \"picture\" or .event == \"lost\") | $unknown + ." |
    mosquitto_pub "${broker[@]}" -t "$topic" -l --will-topic "$topic" --will-payload "$unknown" --will-retain
