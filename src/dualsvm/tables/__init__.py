"""From a raw table to an evaluated model: a file, or a pandas or Polars frame.

>>> run = train(*example("iris"))
>>> run.evaluation.beats_baseline
True

The way there: `reading` (with `text`, `sheets` and `layout`) finds the rows; `meaning` judges each column; `parsing`
(with `numbers` and `dates`) reads the cells; `split` holds rows out; `cleaning` makes features; `training` fits.
"""

from dualsvm.tables.cleaning import fit_cleaning
from dualsvm.tables.evaluation import Evaluation
from dualsvm.tables.examples import example
from dualsvm.tables.model import TableModel
from dualsvm.tables.notes import Note
from dualsvm.tables.options import Options
from dualsvm.tables.reading import Spelling
from dualsvm.tables.training import Part, Run, train

__all__ = ["Evaluation", "Note", "Options", "Part", "Run", "Spelling", "TableModel", "example", "fit_cleaning", "train"]
