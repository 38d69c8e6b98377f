"""Draw the chart in docs/performance.md from the figures that `kernel.py --json` wrote.

python benchmarks/chart.py FIGURES.json docs/speed.png
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

figures = json.loads(Path(sys.argv[1]).read_text())
jobs = sorted((figures["rbf"] | figures["family"]).items(), key=lambda job: job[1]["fit"])
figure, ax = plt.subplots(figsize=(7, 5.5), layout="constrained")
for step, marker, colour in (("fit", "o", "#0072B2"), ("predict", "x", "#D55E00")):
    ax.plot([row[step] for _, row in jobs], [name for name, _ in jobs], marker, color=colour, label=step)
ticks = [1, 2, 5, 10, 20, 50, 100]
ax.set(xscale="log", xlim=(1, None), xlabel="Times faster than the faster peer")
ax.set_xticks(ticks, map(str, ticks))
ax.grid(color="0.9")
ax.legend(loc="lower right")
figure.savefig(sys.argv[2], dpi=90)
