"""A whole client, with nothing but pyzmq: python client.py ipc:///run/edge-daemon/query.sock photo.jpg"""

import json
import sys
from pathlib import Path

import zmq

socket = zmq.Context().socket(zmq.REQ)
socket.rcvtimeo, socket.linger = 30_000, 0  # after a time-out, a REQ socket must be replaced
socket.connect(sys.argv[1])
socket.send_multipart([json.dumps({"op": "classify"}).encode(), Path(sys.argv[2]).read_bytes()])
reply = socket.recv_json()
if not reply["ok"]:
    sys.exit(reply["error"]["message"])
print(reply["verdict"], f"p_fake {reply['p_fake']:.2f}")
