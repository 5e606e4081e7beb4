"""The error rates achieved on a labelled set, for the rates that an operator might ask for.

python benchmarks/false_alarms.py FOLDER      (any layout that `edge-daemon evaluate` takes; its test split)
"""

import sys
from pathlib import Path

from edge_daemon import config, engines, labels
from edge_daemon.cli.output import table
from edge_daemon.lab import evaluation
from edge_daemon.lab.evaluation.images import extract
from edge_daemon.lab.training.samples import capped
from edge_daemon.service.extraction import Extractor

settings = config.load()
engine, quiet = engines.load(settings), lambda *_: None
items = capped(labels.dataset(Path(sys.argv[1]), "test"), 40)
images, _ = extract(items, Extractor(engine, settings), settings, quiet, config.feature_cache())
rows = [["alarms asked", "misses asked", "K", "files", "false alarms", "missed", "sure", "calibration error"]]
for alarms, misses in ((0.01, 0.02), (0.02, 0.05), (0.05, 0.1)):
    asked = config.load(false_alarm_rate=alarms, miss_rate=misses)
    for row in evaluation.evaluate(images, engine, [0], 1, 0, asked, quiet)["results"]:
        figures = (f"{100 * row[name]:.1f}" for name in ("false_alarms", "missed", "sure", "calibration_error"))
        rows.append([f"{alarms:.0%}", f"{misses:.0%}", row["shots"], row["view"], *figures])
table(rows)
