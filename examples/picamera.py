"""Follow the faces before a Raspberry Pi's own camera. It needs picamera2 and a running daemon."""

import json
import time

from picamera2 import Picamera2

from edge_daemon import Client, Frame, Tracker

camera = Picamera2()
camera.configure(camera.create_video_configuration({"size": (1280, 720), "format": "YUV420"}, queue=False))
camera.start()
stride, tracker = camera.camera_configuration()["main"]["stride"], Tracker()
with Client() as daemon:
    while True:
        frame = Frame(camera.capture_array(), 1280, 720, "yuv420", stride, colours="bt709")
        for event in tracker.update(daemon.classify(frame, video=True, cache=False), time.monotonic()):
            print(json.dumps(event), flush=True)
