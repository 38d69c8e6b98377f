"""From a raw table to an evaluated model: a file, or a pandas or Polars frame.

>>> run = train(*example("iris"))
>>> run.evaluation.beats_baseline
True

The way there: `reading` (with `text`, `sheets` and `layout`) finds the rows; `meaning` judges each column; `parsing`
(with `numbers` and `dates`) reads the cells; `split` holds rows out; `cleaning` makes features; `training` fits.
"""

from .cleaning import fit_cleaning
from .evaluation import Evaluation
from .examples import example
from .model import TableModel
from .notes import Note
from .options import Options
from .reading import Spelling
from .training import Part, Run, train

__all__ = ["Evaluation", "Note", "Options", "Part", "Run", "Spelling", "TableModel", "example", "fit_cleaning", "train"]
