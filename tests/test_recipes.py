"""The recipes in examples/, run as the manual gives them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, REALS, photo, run, saved, until

from edge_daemon.lab.timing.camera import Camera
from edge_daemon.lab.timing.process import free_port

# What the recipe uses of picamera2, giving padded YUV420 frames of a photo.
PICAMERA = """
import cv2, numpy, skimage.data

class Picamera2:
    def create_video_configuration(self, main, **_): return {"main": main | {"stride": 1344}}
    def configure(self, chosen): self.camera_configuration, self.left = lambda: chosen, 4
    def start(self): pass
    def capture_array(self):
        self.left -= 1
        if not self.left: raise SystemExit
        rgb = numpy.pad(skimage.data.astronaut(), [(104, 104), (384, 448), (0, 0)], "edge")
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
"""


@pytest.mark.skipif(not (shutil.which("cc") and Path("/usr/include/zmq.h").exists()), reason="needs cc and libzmq3-dev")
def test_the_c_client(daemon, folder):
    run("-Wall", "-Werror", "-o", folder / "client", EXAMPLES / "client.c", "-lzmq", command=["cc"])
    reply = json.loads(run(daemon.endpoint, REALS[0], command=[folder / "client"]).out)
    assert reply["p_fake"] == daemon.client.classify(REALS[0])["p_fake"]


def test_the_picamera_recipe_with_a_stand_in_camera(daemon, folder):
    (folder / "picamera2.py").write_text(PICAMERA)
    env = os.environ | {"PYTHONPATH": str(folder), "EDGE_DAEMON_ENDPOINT": daemon.endpoint}
    first = json.loads(run(EXAMPLES / "picamera.py", command=[sys.executable], env=env).out.splitlines()[0])
    assert first["event"] == "appeared"
    assert first["box"][:2] == pytest.approx([384 + 180, 104 + 65], abs=20)


@pytest.mark.skipif(not all(map(shutil.which, ("mosquitto", "mosquitto_pub", "jq"))), reason="needs mosquitto and jq")
def test_the_mqtt_recipe_never_leaves_a_stale_verdict(daemon):
    port, env = str(free_port()), os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def retained(topic):
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", port, "-t", topic, "-C", "1", "-W", "1"]
        return json.loads(subprocess.run(command, capture_output=True).stdout or "{}")

    with Camera([saved(photo(), "JPEG")]) as camera, subprocess.Popen(["mosquitto", "-p", port]) as broker:
        try:
            until(lambda: not subprocess.run(["mosquitto_pub", "-p", port, "-t", "probe", "-n"]).returncode)
            command = [EXAMPLES / "mqtt.sh", "door", "127.0.0.1", port, camera.address, "--endpoint", daemon.endpoint]
            script = subprocess.Popen(command, env=env, start_new_session=True)
            try:
                topic = until(lambda: retained("homeassistant/sensor/edge-daemon-door/config"))["state_topic"]
                assert until(lambda: retained(topic))["event"] == "picture"
                frames = camera.frames
                camera.play([])
                until(lambda: retained(topic)["verdict"] == "unknown")
                camera.play(frames)
                until(lambda: retained(topic)["verdict"] != "unknown")
            finally:
                os.killpg(script.pid, signal.SIGKILL)
            until(lambda: retained(topic)["verdict"] == "unknown")
        finally:
            broker.terminate()
