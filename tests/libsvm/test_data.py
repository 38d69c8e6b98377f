"""LIBSVM data files, against Python's own `float` and scikit-learn's reader and writer."""

import gzip
import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from dualsvm import read_libsvm_data as read
from dualsvm import write_libsvm_data as write
from dualsvm.libsvm import lines as libsvm_lines
from dualsvm.libsvm.lines import _read_quickly, _read_slowly, parse

CLEAN = "1 1:0.5 3:-2\n-1\n2.5 2:1e-3\n"
ROWS, LABELS = [[0.5, 0, -2], [0, 0, 0], [0, 0.001, 0]], [1, -1, 2.5]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("repeats", [1, 400], ids=["short", "long"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\xa0"),
        "# about: é\n\n +1.0  qid:3 1:.5 3:-2. # note\n \n-1#\n25E-1 qid:4 2:0.001 \n",
        "1 3:-2 1:0.5\n-1\n2.5 +2:1e-3\n",
        "1 0:0.5 2:-2\n-1\n2.5 1:1e-3\n",
    ],
)
def test_files_as_people_have_them(text, repeats, path):
    path.write_bytes(("\ufeff" + text * repeats).rstrip("\n").encode())
    X, y = read(path)
    assert X.toarray().tolist() == ROWS * repeats and y.tolist() == LABELS * repeats and X.has_canonical_format


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_writing_keeps_every_bit(suffix, path):
    rng, named = np.random.default_rng(0), path.with_suffix(suffix)
    X, y = rng.standard_normal((200, 6)) * 10.0 ** rng.integers(-320, 300, (200, 6)), rng.standard_normal(200)
    X[rng.random(X.shape) < 0.5] = 0
    write(named, X, y)
    for reader in (read, load_svmlight_file) if suffix != ".xz" else (read,):
        rows, labels = reader(named)
        assert np.array_equal(rows.toarray(), X) and np.array_equal(labels, y)
    assert np.array_equal(read(named.rename(path))[1], y)  # The content tells the compression, not the name.


def test_many_blocks_of_a_file_from_scikit_learn(path, monkeypatch):
    monkeypatch.setattr(libsvm_lines, "BLOCK", 5000)
    X = sp.random(500, 40, 0.2, "csr", random_state=0)
    dump_svmlight_file(X, np.arange(500), str(path), comment="header", query_id=np.arange(500))
    assert (read(path)[0] != load_svmlight_file(path)[0]).nnz == 0
    lines = len(path.read_text().splitlines())
    path.write_text(path.read_text() + "1 1:x\n")
    with pytest.raises(ValueError, match=f"line {lines + 1}:"):
        read(path)


def test_width_and_first_index(path):
    path.write_text(CLEAN)
    assert read(path, n_features=2)[0].toarray().tolist() == [row[:2] for row in ROWS]
    assert read(path, n_features=5, first_index=0)[0].toarray().tolist() == [[0, *row, 0] for row in ROWS]
    write(path, sp.coo_array(ROWS), LABELS, first_index=0)
    assert path.read_text() == "1 0:0.5 2:-2\n-1\n2.5 1:0.001\n"
    with pytest.raises(ValueError, match="uses index 0"):
        read(path, first_index=1)


def test_a_file_that_says_that_it_counts_from_zero(path):
    for zero_based in True, False:
        dump_svmlight_file(np.array([[0, 6, 7]]), [1], str(path), zero_based=zero_based, comment="a new row")
        assert read(path)[0].toarray().tolist() == [[0, 6, 7]]


@pytest.mark.parametrize("before", [1, 2000])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cat 1:2", "label must be a finite number, not 'cat'"),
        ("1,2 1:2", "label must be"),
        ("1:2 3:4", "label must be"),
        ("1 2", "expected index:value"),
        ("1 -2:1", "expected index:value"),
        ("1 2:", "value must be"),
        ("1 2:0,5", "not '0,5'"),
        ("1 2:nan", "finite"),
        ("1 2:1e999", "finite"),
        ("1 2:1 2:3", "index 2 appears twice"),
        ("1 2147483647:1", "above the limit"),
        (f"1 {'9' * 5000}:1", "above the limit"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_malformed_line_is_named(line, words, before, path):
    path.write_text("1 1:1\n" * before + f"\n{line}\n1 1:1\n")
    with pytest.raises(ValueError, match=f"data, line {before + 2}: .*{words}"):
        read(path)


def test_whole_files_that_are_refused(path, monkeypatch):
    monkeypatch.setattr(libsvm_lines, "MAX_LINE", 100)
    monkeypatch.setattr(libsvm_lines, "BLOCK", 100)
    for content, words in [
        (b"# nothing\n", "no rows"),
        (CLEAN.encode("utf-16"), "not plain UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"BZh9 nonsense", "damaged"),
        (b"\xfd7zXZ nonsense here", "damaged"),
        (b"1\n" + b"1" * 300, "line 2: the line is longer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            read(path)


def test_a_huge_index_costs_nothing(path):
    path.write_text("1 2147483646:1\n")
    tracemalloc.start()
    shape, (_, peak) = read(path)[0].shape, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shape == (1, 2147483646) and peak < 2**25


def test_what_cannot_be_written_leaves_the_old_file(path):
    path.write_text("old")
    for X, y, words in ([[np.nan]], [1], "NaN"), ([[1]], ["cat"], "labels are numbers"), ([[1]], [1, 2], "shapes"):
        with pytest.raises(ValueError, match=words):
            write(path, X, y)
    assert path.read_text() == "old"


def test_the_scanner_rounds_as_python_does():
    rng = np.random.default_rng(0)
    floats = rng.integers(0, 2**63 - 2**52, 5000).view(float).tolist()
    ties = [
        f"{(2**53 + 2 * int(k) + 1) << int(k % 11)}{tail}" for k in rng.integers(0, 2**40, 999) for tail in ("", ".01")
    ]
    words = (
        [form % x for x in floats for form in ("%r", "-%.15g", "%.17g", "%.25e")] + ties + ["-0", "0e9999", "5e-324"]
    )
    lines = parse(io.StringIO("".join(f"{word} 1:{word}\n" for word in words)), "")
    assert lines.values.tobytes() == lines.heads.tobytes() == np.array([float(word) for word in words]).tobytes()


NUMBER = st.from_regex(r"[-+]?[0-9]{0,21}\.?[0-9]{0,21}([eE][-+]?[0-9]{1,3})?", fullmatch=True)
PIECE = NUMBER | st.sampled_from([" ", " 1:", " 2:", " 30:", "\n", "\n1 ", *"\t#:.e-q\0é", " qid:", "qid:7", "nan"])


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(PIECE, max_size=9).map("".join), st.integers(1, 3))
def test_whatever_the_scanner_accepts_the_plain_reader_reads_alike(text, leading):
    text += "\n"
    if quick := _read_quickly(text, leading, text.count("\n")):
        assert [part.tobytes() for part in quick] == [part.tobytes() for part in _read_slowly(text, "", leading, 1)]
