"""Build the benchmarks' data folder from its public sources: python benchmarks/data.py DATA_FOLDER [NAME ...]

A file that is there already is kept. The data sets have their own licences; docs/performance.md credits them.
"""

import bz2
import gzip
import io
import sys
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import scipy.sparse as sp
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer

from dualsvm.runtime.files import atomic

LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
PMLB = "https://github.com/EpistasisLab/pmlb/raw/master/datasets"
PYCARET = "https://github.com/pycaret/datasets/raw/main/data/common"
PENGUINS = "https://github.com/allisonhorst/palmerpenguins/raw/main/inst/extdata"


def download(url):
    with urlopen(url, timeout=60) as response:
        return {".bz2": bz2.decompress, ".gz": gzip.decompress}.get(Path(url).suffix, bytes)(response.read())


def with_header(url, names):
    return f"{','.join(names)}\n".encode() + download(url)


def compressed(url):
    return gzip.compress(download(url))


def libsvm(*names, width=None, columns=None):
    """The files' rows, one file after another. They stay sparse unless `columns` picks some."""
    files = [io.BytesIO(download(f"{LIBSVM}/{name}")) for name in names]
    parts = datasets.load_svmlight_files(files, n_features=width, zero_based=False)
    X = sp.vstack(parts[::2], format="csr")
    return X if columns is None else X.toarray()[:, columns], np.concatenate(parts[1::2])


def delimited(url, delimiter, target, header=True):
    """A table of numbers. Abalone's first column, the sex, becomes three of 0 or 1."""
    cells = np.loadtxt(io.BytesIO(download(url)), str, delimiter=delimiter, skiprows=int(header))
    if cells[0, 0].isalpha():
        cells = np.hstack([1 * (cells[:, :1] == ["M", "F", "I"]), cells[:, 1:].astype(float)])
    cells = cells.astype(float)
    return np.delete(cells, target, axis=1), cells[:, target]


def openml(number, rows=slice(None)):
    """The classes are numbered from 0, in the order of their names."""
    X, y = datasets.fetch_openml(data_id=number, return_X_y=True, as_frame=False, parser="liac-arff")
    return X[rows], np.unique(y, return_inverse=True)[1][rows]


def covtype(rows):
    X, y = datasets.fetch_covtype(return_X_y=True)
    return X[:rows], y[:rows]


def newsgroups(subset):
    """Word counts, with the vocabulary of the training part."""
    words = CountVectorizer().fit(datasets.fetch_20newsgroups(subset="train").data)
    texts, y = datasets.fetch_20newsgroups(subset=subset, return_X_y=True)
    return words.transform(texts), y


dense = partial(libsvm, columns=slice(None))
ARRAYS = {  # Each with the shape that it must have.
    "a9a": ((32_561, 123), partial(libsvm, "binary/a9a", width=123)),
    "a9a_test": ((16_281, 123), partial(libsvm, "binary/a9a.t", width=123)),
    "abalone": ((4177, 10), partial(delimited, f"{UCI}/abalone/abalone.data", ",", -1, header=False)),
    "california_housing": ((20_640, 8), partial(libsvm, "regression/cadata", columns=[7, 6, 1, 2, 3, 4, 5, 0])),
    "casp": ((45_730, 9), partial(delimited, f"{UCI}/00265/CASP.csv", ",", 0)),
    "covtype_15k": ((15_120, 54), partial(covtype, 15_120)),
    "dna": ((3186, 180), partial(openml, 40670)),
    "fashion_mnist": ((30_000, 784), partial(openml, 40996, slice(30_000))),
    "fashion_mnist_test": ((10_000, 784), partial(openml, 40996, slice(60_000, None))),
    "ijcnn1_12col": ((49_990, 12), partial(libsvm, "binary/ijcnn1.bz2", columns=slice(10, None))),
    "ijcnn1_full": ((141_691, 22), partial(dense, "binary/ijcnn1.bz2", "binary/ijcnn1.t.bz2")),
    "letter": ((20_000, 16), partial(openml, 6)),
    "madelon": ((2600, 500), partial(dense, "binary/madelon", "binary/madelon.t")),
    "news20": ((11_314, 130_107), partial(newsgroups, "train")),
    "news20_test": ((7532, 130_107), partial(newsgroups, "test")),
    "pendigits": ((10_992, 16), partial(dense, "multiclass/pendigits", "multiclass/pendigits.t")),
    "shuttle": ((58_000, 9), partial(openml, 40685)),
    "skin": ((245_057, 3), partial(dense, "binary/skin_nonskin")),
    "sleep": ((105_908, 13), partial(delimited, f"{PMLB}/sleep/sleep.tsv.gz", "\t", -1)),
    "spambase": ((4601, 57), partial(openml, 44)),
    "w8a": ((49_749, 300), partial(libsvm, "binary/w8a", width=300)),
}
TEXTS = {
    **{
        name: partial(download, f"{LIBSVM}/binary/{name}")
        for name in ("svmguide1", "svmguide1.t", "svmguide3", "svmguide3.t")
    },
    "svmguide2": partial(download, f"{LIBSVM}/multiclass/svmguide2"),
    "crx.data": partial(with_header, f"{UCI}/credit-screening/crx.data", [f"A{j}" for j in range(1, 17)]),
    "penguins_raw.csv": partial(download, f"{PENGUINS}/penguins_raw.csv"),
    **{
        f"tables/{name}.csv.gz": partial(compressed, f"{PYCARET}/{name}.csv")
        for name in ("bank", "bike", "concrete", "diamond", "employee", "insurance", "juice", "wine")
    },
}


def as_npz(shape, source):
    """The bytes of the file that `common.load` reads."""
    X, y = source()
    if X.shape != shape:
        raise ValueError(f"the source gave {X.shape} rows and columns, not {shape}")
    X = X.astype(np.float32)
    arrays = {part: getattr(X, part) for part in ("data", "indices", "indptr", "shape")} if sp.issparse(X) else {"X": X}
    np.savez_compressed(file := io.BytesIO(), y=y.astype(np.float32 if (y % 1).any() else np.int32), **arrays)
    return file.getvalue()


def main(folder, *names):
    """Return how many files failed. One source that is down does not stop the others."""
    makers = {f"{name}.npz": partial(as_npz, *entry) for name, entry in ARRAYS.items()} | TEXTS
    known = [name.removesuffix(".npz") for name in makers]
    if unknown := set(names) - set(known):
        sys.exit(f"There is no {', '.join(sorted(unknown))}. Choose among {', '.join(known)}.")
    failures = 0
    for name, make in makers.items():
        path = Path(folder, name)
        if path.exists() or (names and name.removesuffix(".npz") not in names):
            continue
        try:
            content = make()
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as file:
                file.write(content)
            print(path)
        except (OSError, ValueError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
