"""From a raw table to an evaluated model: a file, or a pandas or Polars frame.

>>> run = train(*example("iris"))
>>> run.evaluation.beats_baseline
True

The stages: `read` finds the rows; `columns` judges each column and reads its cells; `dataset` joins the two;
`dependence` and `split` hold rows out; `cleaning` makes features; `training` fits, and `evaluation` scores.
"""

from dualsvm.tables.cleaning import fit_cleaning
from dualsvm.tables.dataset import example
from dualsvm.tables.evaluation import Evaluation
from dualsvm.tables.messages import Note
from dualsvm.tables.model import TableModel
from dualsvm.tables.options import Options, ReadOptions
from dualsvm.tables.training import Part, Run, train

Spelling = ReadOptions

__all__ = [
    "Evaluation",
    "Note",
    "Options",
    "Part",
    "ReadOptions",
    "Run",
    "Spelling",
    "TableModel",
    "example",
    "fit_cleaning",
    "train",
]
