"""A table that is read in pieces gives what it gives whole, in less memory."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest

from setaudit.data.tables import pieces
from tests.support.data import lists, load, refusal, write

RNG = np.random.default_rng(0)
OWNERS = np.repeat(RNG.permutation(40), RNG.integers(5, 30, 40))
VALUES = RNG.normal(size=(len(OWNERS), 2)).round(4)
ROWS = [
    {
        "set_id": int(k),
        "x": x,
        "y": y,
        "label": "ab"[k % 2],
        "split": ("train", "test")[int(k % 3 == 0)],
        "site": f"s{k % 4}",
    }
    for k, (x, y) in zip(OWNERS, VALUES.tolist(), strict=True)
]
SETS = [{"points": VALUES[k == OWNERS].tolist(), "label": k % 2, "split": "test"} for k in range(40)]


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [rows[0], *(row.values() for row in rows)])


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def changed(rows, at, **cells):
    return [*rows[:at], rows[at] | cells, *rows[at + 1 :]]


IN_PIECES = {
    "plain.csv": text(ROWS),
    "titled.csv": "Survey\r\n\r\n" + text(ROWS).replace("\n", "\r\n"),
    "packed.csv.gz": gzip.compress(text(ROWS).encode()),
    "german.csv": text(ROWS, ";").replace(".", ","),
    "quoted.csv": text([row | {"site": '"two\nlines"'} for row in ROWS]),
    "interleaved.csv": text([ROWS[k] for k in RNG.permutation(len(ROWS))]),
    "returning.csv": text([*ROWS, ROWS[0]]),
    "elements.csv": text(
        [
            {"set_id": row["set_id"], "x": row["x"], "split": "test", "element_label": k % 3}
            for k, row in enumerate(ROWS)
        ]
    ),
    "long.jsonl": lines(ROWS),
    "lists.jsonl": lines(SETS),
    "long.parquet": ROWS,
    "lists.parquet": SETS,
}
WHOLE = {
    "wide.csv": text(ROWS).encode("utf-16"),
    "late comma.csv": text(changed([row | {"x": "1.234", "y": 1} for row in ROWS], 600, x="1,5"), ";"),
    "late column.jsonl": lines(
        ROWS[:400] + [row | {"note": str(k) + "th note"} for k, row in enumerate(ROWS[400:])]
    ),
}


@pytest.mark.parametrize("name", IN_PIECES | WHOLE)
def test_where_a_table_is_cut_changes_nothing(tmp_path, monkeypatch, name):
    path, content = tmp_path / name, (IN_PIECES | WHOLE)[name]
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").Table.from_pylist(content), path
        )
    else:
        write(path, content)
    selections = [{"first": 3}, {"sample": 9, "points": 4}, {"split": "test"}]
    expected = [load(path, **options) for options in selections]
    reads, read = [], pieces._read
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    monkeypatch.setattr(pieces, "_read", lambda *given: reads.append(1) or read(*given))
    for options, whole in zip(selections, expected, strict=True):
        cut = load(path, **options)
        assert lists(cut) == lists(whole)
        assert (cut.origin, cut.class_names, cut.labels_sha256) == (
            whole.origin,
            whole.class_names,
            whole.labels_sha256,
        )
        np.testing.assert_equal((cut.ids, dict(cut.extras)), (whole.ids, dict(whole.extras)))
    assert bool(reads) == (name in IN_PIECES)


@pytest.mark.parametrize("cells", [{"x": "nan"}, {"x": "3 mm"}, {"label": "c"}])
def test_a_fault_in_a_later_piece_is_named_by_its_line(tmp_path, monkeypatch, cells):
    path = write(tmp_path / "a.csv", text(changed(ROWS, 500, **cells)))
    whole = refusal(path, points=3)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    assert refusal(path, points=3) == whole
    assert "line 50" in whole


def test_a_few_sets_take_less_memory_than_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 20_000)
    rows = "".join(f"{k // 100},0.123456789012345,{k}.123456789012345\n" for k in range(30_000))
    path = write(tmp_path / "a.csv", "set_id,x,y\n" + rows)
    load(path, first=1)
    tracemalloc.start()
    sets = load(path, sample=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sets.sizes.tolist() == [100] * 3
    assert peak < 3 * len(rows)
