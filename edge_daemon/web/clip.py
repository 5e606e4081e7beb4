"""Judges one clip, in a process of its own, so that the server holds no video decoder and outlives its crashes."""

import json
import sys
from pathlib import Path

from .. import protocol
from ..client.remote import Client
from ..errors import EdgeDaemonError
from ..service import clips

if __name__ == "__main__":
    job = json.load(sys.stdin)
    trust = job.pop("trust")
    try:
        with Client(job.pop("endpoint"), key=job.pop("key"), connect_timeout=2) as client:
            reply = clips.classify(client, Path(job.pop("path")), trust=trust and Path(trust), **job)
    except EdgeDaemonError as error:
        reply = protocol.failure(error)
    json.dump(reply, sys.stdout)
