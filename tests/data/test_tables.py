import gzip
import json
import unicodedata

import numpy as np
import pytest

from setaudit.data import reading
from setaudit.data.columns import aligned
from setaudit.data.hint import DataHint, NamedInput
from tests.support.data import (
    COLLECTIONS,
    CSV,
    LABELS,
    SETS,
    XYZ_MODEL,
    label_names,
    lists,
    load,
    notes,
    refusal,
    write,
)

HEADER, *BODY = CSV.splitlines()
GERMAN = COLLECTIONS["german.csv"]


def each_line(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(CSV.splitlines()))


SAVED_AS = {
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "aligned": CSV.replace(",", "   "),
    "spaced": CSV.replace(",", ", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("12000,75", "12.000,75"),
    "thousands commas": CSV.replace("12000.75", '"12,000.75"'),
    "thousands spaces": GERMAN.replace("12000", "12\N{NO-BREAK SPACE}000"),
    "minus sign": CSV.replace("-", "\N{MINUS SIGN}"),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 without a mark": CSV.encode("utf-16-be"),
    "windows-1252": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Scans of 2024,,,,\nRun,7\n\n" + CSV,
    "comments": "# exported, 2024\n" + CSV + "# end\n",
    "commented header": "# " + CSV,
    "blank rows": CSV.replace("\n", "\n \n") + ",,,,\n",
    "units": "\n".join([HEADER, ",mm,mm,mm,", *BODY]),
    "units in names": CSV.replace("x,y,z", "X (mm),Y (mm),Z [mm]"),
    "totals": CSV + "Total,15.6,15.1,13252.9,\n",
    "repeated header": "\n".join([HEADER, *BODY[:2], HEADER, *BODY[2:]]),
    "header words": CSV.replace(HEADER, " Set ID ,X, Y,Z ,LABEL"),
    "quoted": each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "pandas index": each_line(lambda number, line: f"{number - 1 if number else ''},{line}"),
    "saved index": each_line(lambda number, line: f"{number or 'Unnamed: 0'},{line}"),
    "r row names": each_line(
        lambda number, line: (f'"{number}" ' if number else "") + line.replace(",", " ")
    ),
    "point ids": each_line(lambda number, line: f"{line},{number or 'point_id'}"),
    "remarks": each_line(lambda number, line: f"{line},{'checked' if number else 'Remarks'}"),
    "trailing separator": each_line(lambda _, line: line + ","),
    "reversed": each_line(lambda _, line: ",".join(line.split(",")[::-1])),
    "interleaved": "\n".join([HEADER, *(BODY[index] for index in (5, 2, 0, 3, 1, 4))]),
    "ids as floats": CSV.replace("\n1,4", "\n1.0,4"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_tables_as_people_save_them(tmp_path, name):
    sets = load(write(tmp_path / "sets.CSV", SAVED_AS[name]))
    assert (lists(sets), label_names(sets)) == (SETS, LABELS)


@pytest.mark.parametrize("name", COLLECTIONS)
def test_every_form_of_a_collection(tmp_path, name):
    sets = load(write(tmp_path / name, COLLECTIONS[name]), XYZ_MODEL)
    assert (lists(sets), label_names(sets)) == (SETS, LABELS)


@pytest.mark.parametrize(
    "content",
    [
        "1.5 2.5\n3.5 4.5\n",
        "1,5 2,5\n3,5 4,5\n",
        "1,5;2,5\n3,5;4,5\n",
        "My scan\n\n1.5,2.5\n3.5,4.5\n",
        "a,b\n1.5,2.5\n3.5,4.5\n",
        "f10,f9\n2.5,1.5\n4.5,3.5\n",
        "0,1\n1.5,2.5\n3.5,4.5\n",
        ",0,1\n0,1.5,2.5\n1,3.5,4.5\n",
        "//Y,X\n2.5,1.5\n4.5,3.5\n",
    ],
)
def test_a_table_without_set_ids_is_one_set(tmp_path, content):
    assert lists(load(write(tmp_path / "one.txt", content))) == [[[1.5, 2.5], [3.5, 4.5]]]


def test_a_short_header_does_not_shift_the_columns(tmp_path):
    rows = "5 6 7\n2 3 4\n"
    assert lists(load(write(tmp_path / "one.txt", "My scan\n" + rows))) == [[[5, 6, 7], [2, 3, 4]]]
    assert "line 2 has 3 fields" in refusal(write(tmp_path / "one.txt", "x y\n" + rows))


def test_rows_taken_for_comments_are_counted(tmp_path):
    assert "among the data: 1." in notes(load(write(tmp_path / "a.csv", "set_id,x\n#1,2\n2,5\n")))


def test_a_first_row_of_small_integers_is_data(tmp_path):
    assert lists(load(write(tmp_path / "one.csv", "0,1\n3,4\n"))) == [[[0, 1], [3, 4]]]


def test_an_ambiguous_decimal_mark_is_asked_about(tmp_path):
    path = write(tmp_path / "a.tsv", "x\ty\n1,234\t5\n")
    assert "could be 1.234 or 1234" in refusal(path)
    assert lists(load(path, decimal="comma")) == [[[1.234, 5]]]
    assert lists(load(path, decimal="point")) == [[[1234, 5]]]
    assert lists(load(write(path, "x;y\n1.234;0,5\n"))) == [[[1234, 0.5]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("5.5", ""), "set 1, row 1 (line 5), column y is NaN or missing"),
        (CSV.replace("5.5", "nan"), "set 1, row 1 (line 5), column y is NaN"),
        (CSV.replace("5.5", "#DIV/0!"), "line 5, column y: '#DIV/0!' is not a number"),
        (CSV.replace("5.5", "5_5"), "'5_5' is not a number"),
        (CSV.replace("5.5", "5,5"), "line 5 has 6 fields"),
        (GERMAN.replace("5,5", "5.5"), "does not fit the table's decimal comma"),
        (CSV.replace("9.25,table", "9.25,desk"), "line 6 has the label 'desk'"),
        (CSV.replace("\n1,4", "\n,4"), "line 5 has no set_id"),
        (CSV.replace("set_id", "cloud_id"), "--set-column"),
        (CSV.replace("x,y", "x,x"), "two columns called 'x'"),
        (HEADER, "no rows"),
        ("a,b\n1.5 mm,2\n2.5 mm,3\n", "'1.5 mm' is not a number"),
        ("oops,2.5,3.5\n1,2,3\n4,5,6\n", "line 1, column 0: 'oops'"),
    ],
)
def test_bad_tables_are_named(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "sets.csv", content))


def test_other_column_names(tmp_path):
    path = write(tmp_path / "a.csv", CSV.replace(HEADER, "Event,a,b,c,kind"))
    sets = load(path, set_column="event", label_column="kind", columns="c,a")
    assert (lists(sets), label_names(sets)) == ([[[c, a] for a, _, c in one] for one in SETS], LABELS)
    assert lists(load(write(path, "\n".join(BODY)), set_column="0", label_column="4")) == SETS


def test_long_ids_stay_apart(tmp_path):
    path = write(tmp_path / "a.csv", "set_id,x\n9007199254740992,1\n9007199254740993,2\n")
    assert lists(load(path)) == [[[1]], [[2]]]


def test_columns_that_describe_a_set(tmp_path):
    content = "set_id,x,y,age,site,split,target\nb,1,2,30,n,test,.5\nb,3,4,30,n,test,.5\na,5,6,40,s,train,2\n"
    sets = load(write(tmp_path / "a.csv", content), DataHint(2), split="test")
    assert (lists(sets), sets.targets.tolist()) == ([[[1, 2], [3, 4]]], [0.5])
    assert [sets.extras[name].tolist() for name in ("age", "site", "name")] == [[30], ["n"], ["b"]]
    assert "not used as features: age" in notes(sets)


def test_two_files_with_columns_in_another_order(tmp_path):
    first = load(write(tmp_path / "a.csv", "pt,eta\n1.5,2\n"))
    second = load(write(tmp_path / "b.csv", "Eta,pt\n2,1.5\n"))
    assert lists(aligned(second, first)) == [[[1.5, 2]]]
    assert lists(load(tmp_path)) == [[[1.5, 2]]] * 2


def test_gzip_and_its_limit(tmp_path, monkeypatch):
    assert lists(load(write(tmp_path / "a.csv.gz", gzip.compress(CSV.encode())))) == SETS
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 1000)
    assert "unpacks to more" in refusal(write(tmp_path / "b.csv.gz", gzip.compress(b"1,2\n" * 1000)))


def padded(one):
    return one + [[0.0, 0.0, 0.0]] * (3 - len(one))


RECORDS = {
    "a list per feature": [dict(zip("zyx", np.array(one).T[::-1].tolist(), strict=True)) for one in SETS],
    "a vector per row": [{"set_id": index, "v": row} for index, one in enumerate(SETS) for row in one],
    "records in lists": [{"hits": [dict(zip("xyz", row, strict=True)) for row in one]} for one in SETS],
    "lengths": [{"points": padded(one), "lengths": len(one)} for one in SETS],
    "a mask of lists": [{"points": padded(one), "mask": [i < len(one) for i in range(3)]} for one in SETS],
    "a mask of rows": [
        {"set_id": index, "x": x, "y": y, "z": z, "mask": i < len(one)}
        for index, one in enumerate(SETS)
        for i, (x, y, z) in enumerate(padded(one))
    ],
}


@pytest.mark.parametrize("name", RECORDS)
def test_records_in_json_and_parquet(tmp_path, name):
    records = RECORDS[name]
    assert lists(load(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records))))) == SETS
    assert lists(load(write(tmp_path / "a.json", json.dumps(records, indent=1)))) == SETS
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=2)
    assert lists(load(tmp_path / "a.parquet")) == SETS


def test_bare_json_lists(tmp_path):
    assert lists(load(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, SETS))))) == SETS
    assert lists(load(write(tmp_path / "a.jsonl", json.dumps(SETS[1])))) == [SETS[1]]
    assert lists(load(write(tmp_path / "a.json", json.dumps({"points": SETS})))) == SETS


def test_token_lists(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"ids": [4, 2], "label": 1}\n{"ids": [7, 7], "label": 0}\n')
    sets = load(path, DataHint(None, (NamedInput("ids", "set"),), tokens=True))
    assert (sets.tokens.tolist(), sets.labels.tolist()) == ([4, 2, 7, 7], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"points": [[1, 2]]}\n{"points": [[1, 2', "line 2 is not valid JSON"),
        ('{"points": [[1, 2]]}\n{"points": [[1]]}', "line 2: points is not a list of elements of 2"),
        ('{"points": [[1, 2]]}\n{"points": [[3, 4], [1, null]]}', "set 1, row 1 (line 2), column 1 is NaN"),
        ('{"x": [1, 2], "y": [1]}', "lists 2 items in x and 1 in y"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_is_named(tmp_path, content, message):
    assert message in refusal(write(tmp_path / "a.jsonl", content))
