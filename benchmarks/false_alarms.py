"""The false-alarm rates achieved on a labelled set, for the rates that an operator might ask for.

python benchmarks/false_alarms.py FOLDER [MODEL]      (any layout that `edge-daemon evaluate` takes; its test split)
"""

import sys
from pathlib import Path

from edge_daemon import config, engines, labels
from edge_daemon.cli.output import table
from edge_daemon.lab import evaluation
from edge_daemon.lab.evaluation.images import extract
from edge_daemon.service.extraction import Extractor

settings = config.load(model=next(iter(sys.argv[2:]), None))
engine, quiet = engines.load(settings), lambda *_: None
images, _ = extract(labels.dataset(Path(sys.argv[1]), "test"), Extractor(engine, 100), settings, quiet)
rows = [["asked", "K", "files", "false alarms", "sure", "calibration error"]]
for rate in (0.01, 0.02, 0.05):
    for row in evaluation.evaluate(images, engine, [0, 10], 8, 0, rate, quiet)["results"]:
        figures = (f"{100 * row[name]:.1f}" for name in ("false_alarms", "sure", "calibration_error"))
        rows.append([f"{rate:.0%}", row["shots"], row["view"], *figures])
table(rows)
