"""Draws benchmark results: a line for each row, with each time as a multiple of the floor's or the best library's."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

Times = Mapping[str, float]

_MARKS = {"treadle": "o", "numpy": "s", "torch": "^", "torch.compile": "v", "triton": "D", "tvm": "x"}


def _unit(times: Times) -> float:
    libraries = [times[who] for who in ("numpy", "torch") if who in times]
    return times.get("floor") or min(libraries or [time for who, time in times.items() if who != "treadle"])


def draw(rows: Mapping[str, Times], title: str, path: Path) -> None:
    rows = {name: times for name, times in rows.items() if len(times) > 1}
    if not rows:
        return
    figure = Figure(figsize=(10, 1.6 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, (who, mark) in enumerate(_MARKS.items()):
        points = [(times[who] / _unit(times), y) for y, times in enumerate(rows.values()) if who in times]
        if points:
            axes.scatter(*zip(*points, strict=True), marker=mark, label=who, color=f"C{index}", zorder=9 - index)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows), -1)
    axes.grid(alpha=0.3)
    axes.set_xlabel("time over a plain copy's, or for large products the library's; lower is better")
    axes.set_title(title.replace("; ", "\n"))
    figure.legend(loc="outside lower center", ncols=len(_MARKS))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser("python -m treadle._bench.chart", description=__doc__)
    parser.add_argument("out", type=Path, help="the picture to write")
    parser.add_argument("results", type=Path, nargs="+", help="results.json files; a later one's row replaces another")
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.results]
    rows = {row["name"]: row["seconds"] for run in runs for row in run["rows"] if row["section"] != "D"}
    draw(rows, runs[0]["machine"].partition(";")[0], options.out)


if __name__ == "__main__":
    main()
