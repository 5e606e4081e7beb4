"""The evaluation as one self-contained HTML page."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from ...engines.base import PICTURE, Engine
from ...features import views
from ...imaging import decode, degrade
from ...labels import REAL
from . import tables
from .images import VIEWS, Extracted

_MAPPED, _AVERAGED, _SPECTRUM = 1200, 40, 128  # images on the map; images in a spectrum, and its side
_COLOURS = [f"C{number}" for number in (9, 0, 1, 2, 3, 4, 5, 6, 8)]  # matplotlib's, less the grey of the reals
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


def render(result: dict[str, Any], images: Sequence[Extracted], engine: Engine, title: str) -> str:
    by_label = defaultdict(list)
    for image in sorted(images, key=lambda image: (image.fake, image.item.label, image.id)):
        by_label[image.item.label].append(image)
    last = [row for row in result["results"] if row["shots"] == result["shots"]]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        charts = {
            "Balanced accuracy against K, with 95% intervals": _accuracy(result["results"]),
            f"ROC, K={result['shots']}": _curves(last, "roc", "real images called fake", "generated images caught"),
            f"Reliability, K={result['shots']}": _curves(last, "reliability", "p_fake", "share that is generated"),
        }
        wide = {
            "t-SNE map of the features": _map(by_label, engine),
            "Mean spectrum of the fine residual": _spectra(by_label),
        }
        pictures = [{name: _png(figure) for name, figure in group.items()} for group in (charts, wide)]
    mistakes = [
        each | {"name": Path(each["path"]).name, "picture": _thumbnail(Path(each["path"]))}
        for each in result["mistakes"]
    ]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=title,
        result=result,
        last=last,
        tables=tables(result),
        charts=pictures[0],
        wide=pictures[1],
        mistakes=mistakes,
    )


def _axes(x: str, y: str, size: tuple[float, float] = (3.6, 3.1)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def _accuracy(rows: list[dict[str, Any]]) -> Figure:
    figure, axes = _axes("examples enrolled a class", "balanced accuracy, %")
    for view in VIEWS:
        shots, accuracy, low, high = np.array(
            [(r["shots"], r["accuracy"], *r["interval"]) for r in rows if r["view"] == view]
        ).T
        axes.plot(shots, 100 * accuracy, "o-", label=view)
        axes.fill_between(shots, 100 * low, 100 * high, alpha=0.15)
        axes.set_xticks(shots)
    axes.legend()
    return figure


def _curves(rows: list[dict[str, Any]], key: str, x: str, y: str) -> Figure:
    figure, axes = _axes(x, y)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for row in rows:
        axes.plot(*np.array(row[key]).T[:2], "o-" if key == "reliability" else "-", label=row["view"])
    axes.legend()
    return figure


def _map(by_label: dict[str, list[Extracted]], engine: Engine) -> Figure:
    shown = [images[: _MAPPED // len(by_label) + 1] for images in by_label.values()]
    vectors = engine.experts[PICTURE].nearness(
        np.array([image.found.picture.vector for images in shown for image in images])
    )
    points = TSNE(
        perplexity=min(30, (len(vectors) - 1) / 3), metric="cosine", init="random", random_state=0
    ).fit_transform(vectors)
    figure, axes = _axes("", "", (10.8, 5))
    axes.set_axis_off()
    dots = []
    for number, (label, part) in enumerate(
        zip(by_label, np.split(points, np.cumsum([len(each) for each in shown])), strict=False)
    ):
        dots.append(
            axes.scatter(
                part[:, 0],
                part[:, 1],
                14,
                "#999999" if label == REAL else _COLOURS[number % 9],
                marker="o^sv"[number // 10 % 4],
                linewidths=0,
            )
        )
    figure.legend(dots, list(by_label), loc="outside right center", markerscale=1.6, ncols=len(by_label) // 25 + 1)
    return figure


def _spectra(by_label: dict[str, list[Extracted]]) -> Figure:
    columns = 6
    rows = -(-len(by_label) // columns)
    figure = Figure((10.8, 2 * rows), layout="constrained")
    for number, (label, images) in enumerate(by_label.items(), 1):
        power = np.zeros((_SPECTRUM, _SPECTRUM))
        for image in images[:_AVERAGED]:
            crop = views.centre(
                views.at_least(decode.pixels(image.item.path.read_bytes()), _SPECTRUM + 2), _SPECTRUM + 2
            )
            residual = views.residuals(np.ascontiguousarray(crop[None]))[0, ..., 0] - 64.0
            power += np.abs(np.fft.fft2(residual - residual.mean())) ** 2
        level = np.log(np.fft.fftshift(power) + 1)
        axes = figure.add_subplot(rows, columns, number, title=label[:22])
        axes.imshow(level, "magma", vmin=np.percentile(level, 1), vmax=np.percentile(level, 99.95))
        axes.set_axis_off()
    return figure


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=160, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _thumbnail(path: Path) -> str:
    jpeg = degrade.encode(views.square(decode.pixels(path.read_bytes()), 200), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
