import csv
import gzip
import re
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

from plicca.core.errors import InputError
from plicca.io import DataSettings, read_table, write_table

CLEAN = """\
id,age,income,site
007,23.5,1200.5,Zürich
008,31.25,45000,New York
010,-4.5,980,Zürich
011,,15250,New York
"""
EXPECTED = {
    "id": ["007", "008", "010", "011"],
    "age": [23.5, 31.25, -4.5, np.nan],
    "income": [1200.5, 45000, 980, 15250],
    "site": ["Zürich", "New York", "Zürich", "New York"],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("45000", "45.000"),
    "thousands spaces": GERMAN.replace("45000", "45\u00a0000"),
    "thousands commas": CLEAN.replace("45000", '"45,000"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "title": "Study of 2024, wave 1\n\n" + CLEAN,
    "title with commas": "Study, wave 1, all sites, final\n" + CLEAN,
    "footnote": CLEAN + "\nExported in May,,,\n",
    "padded title": "Study,,,\nRows,4,,\n,,,\n" + CLEAN,
    "group names": ",About,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "comments": "# made by hand\n# " + CLEAN,
    "empty rows": CLEAN.replace("\n008", "\n\n  \n,,,\n008") + ",,,\n\n",
    "stray spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "n/a": CLEAN.replace(",,", ",n/a,"),
    "dash": CLEAN.replace(",,", ",-,"),
    "minus sign": CLEAN.replace("-", "−"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "totals": CLEAN + "Total,50.25,62430.5,\nMean,16.75,15607,\n",
    "index of pandas": "\n".join(f"{i},{row}" for i, row in zip(["", *"0123"], LINES, strict=True)),
    "row names of R": "\n".join([LINES[0], *(f'"{i}",{LINES[i]}' for i in range(1, 5))]),
}  # fmt: skip


def assert_clean(table):
    pd.testing.assert_frame_equal(table, pd.DataFrame(EXPECTED), check_dtype=False)


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_clean_table(write, form):
    assert_clean(read_table(write("people.csv", SAVED_AS[form])))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("31.25", "about 31"), "row 3, column 'age'.*'about 31'"),
        (CLEAN.replace("31.25", "#DIV/0!"), "#DIV/0!"),
        (CLEAN.replace("31.25", "inf"), "row 3, column 'age' is infinity"),
        (CLEAN.replace("31.25", '"31,25"'), "mixes decimal points"),
        (CLEAN.replace("31.25", "31,25"), "row 3 has more cells"),
        (CLEAN.replace("31.25,", ""), "row 3 .* 3 cells where the table has 4"),
        (CLEAN.replace("New York", "zürich ", 1), "both 'Zürich' and 'zürich'"),
        ('id,income\na,"1,200"\nb,980\nc,15\n', "may be 1200 or 1.2; set data.decimal"),
        ("id;income\na;1.200\nb;980\nc;15\n", "may be 1.2 or 1200"),
        ("id,dose\na,1.5 mg\nb,2 mg\nc,4.5 mg\n", "'1.5 mg'"),
        ("id,age,mass\n,years,kg\na,1,2\nb,3,4\nc,5,6\n", "row of units"),
        ("score\n1,5\n2,5\n3,25\n", "does not name its 2 columns"),
        (CLEAN.replace("980,", '980,"').rstrip() + '"', "row 4: a quote is left open"),
        ("id,age\n", "no rows of data"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(write, refused, text, cause):
    refused(cause, x=write("people.csv", text))


def test_a_fault_counts_only_where_the_column_is_used(write, read):
    path = write("people.csv", CLEAN.replace("31.25", "unknown"))
    assert list(read(x=path, x_exclude="age").x) == ["income", "site"]
    assert read(x=path, missing="unknown").missing == {"age": 2}
    with pytest.warns(UserWarning, match="kept as text.*'unknown'"):
        assert read_table(path).age[1] == "unknown"


def test_the_decimal_setting_settles_what_the_table_leaves_open(write, read):
    path = write("x.tsv", "id\tincome\na\t1,200\nb\t980\n")
    assert read(x=path, decimal=".").x.income.tolist() == [1200, 980]
    assert read(x=path, decimal=",").x.income.tolist() == [1.2, 980]
    for mark in ".,":
        three_places = write("y.csv", f"id;a\nx;2{mark}296\ny;3{mark}100\n")
        assert read(y=three_places).y.tolist() == [[2.296], [3.1]]


def test_a_late_decimal_comma_is_not_missed(write, read):
    rows = "".join(f"s{i};{i};1.500\n" for i in range(100))
    y = read(y=write("y.csv", f"id;a;b\n{rows}t;0,5;7\n")).y
    assert y[-2:].tolist() == [[99, 1500], [0.5, 7]]


def test_other_encodings_need_their_setting(write, refused):
    for encoding in ("cp1252", "utf-16"):
        refused("data.encoding", x=write("people.csv", CLEAN, encoding))
        assert_clean(read_table("people.csv", DataSettings(encoding=encoding)))


def test_compressed_text_and_parquet(write):
    Path("people.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table("people.csv.gz"))
    duckdb.from_df(pd.DataFrame(EXPECTED)).write_parquet("people [1].parquet")
    assert_clean(read_table("people [1].parquet"))
    duckdb.sql("select 9007199254740993 + range as id from range(2)").write_parquet("long.parquet")
    assert read_table("long.parquet").id[0] == "9007199254740993"


def test_workbooks(write, refused):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("people")
    sheet.append([None, "Title"])
    sheet.append([])
    sheet.append([None, *EXPECTED])
    for row in zip(*EXPECTED.values(), strict=True):
        sheet.append([None, *(None if cell is np.nan else cell for cell in row)])
    sheet["C4"] = "23,5"
    sheet["C5"], sheet["C6"] = "31,25", "-4,5"
    book.save("study.xlsx")
    assert_clean(read_table("study.xlsx"))
    book.copy_worksheet(sheet)
    book.save("study.xlsx")
    refused("data.sheet", x="study.xlsx")
    refused("Did you mean 'people'", x="study.xlsx", sheet="peple")
    assert_clean(read_table("study.xlsx::people"))


def test_a_stored_number_beside_decimal_commas_keeps_its_size(write, refused):
    pd.DataFrame({"a": [1.234, "2,5", "3,5"], "b": [1, 2, 3]}).to_excel("x.xlsx", index=False)
    refused("mixes decimal points", x="x.xlsx")


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("0,1,2,3,0", ["0", "1", "2", "3", "0.1"]),
        ("899.3,903.2,907.1,911.0,914.9", ["899.3", "903.2", "907.1", "911.0", "914.9"]),
        ("0,0.5,1,2,4", ["0", "0.5", "1", "2", "4"]),
        ("7157,1956,672,675,4609", ["7157", "1956", "672", "675", "4609"]),
        ("# a,b,c,d,e", list("abcde")),
        ("a,b,,d,e", ["a", "b", "column_2", "d", "e"]),
        ("", list("01234")),
    ],
)
def test_headers_of_numbers_are_told_from_data(write, header, names):
    values = np.random.default_rng(0).normal(size=(30, 5))
    np.savetxt("y.csv", values, delimiter=",", header=header, comments="")
    table = read_table("y.csv")
    assert list(table) == names
    np.testing.assert_allclose(table, values, rtol=1e-14)


def test_a_first_row_that_may_be_either_is_asked_about(write, read, refused):
    path = write("y.csv", "0,1,2\n2,0,1\n1,1,0\n0,2,2\n")
    refused("data.header", y=path)
    assert [len(read(y=path, header=header).y) for header in (True, False)] == [3, 4]


def test_a_subject_without_any_covariate_keeps_its_row(write, read):
    np.save("y.npy", np.eye(4))
    for text in ("a\n20\n\n30\n41\n", "a,b\n20,1\n,\n30,2\n41,3\n", "a,b\n1,2\n3,4\n5,6\nNA,NA\n"):
        assert read(x=write("x.csv", text), y="y.npy").missing["a"] == 1
    assert read(x=write("x.csv", "a\n1\n\n2\n3\n4\n"), y="y.npy").missing == {}


def test_freesurfer_tables_lose_their_totals(write, read):
    text = "lh.aparc.thickness  lh_a_thickness lh_MeanThickness_thickness eTIV\n"
    study = read(y=write("lh.txt", text + "0012 2.5   2.4 1e6\n0013 2.75 2.3 2e6\n"))
    assert (study.ids, study.y_names) == (["0012", "0013"], ["lh_a_thickness"])
    assert read(y="lh.txt", y_columns="lh_*").y.shape == (2, 2)


def test_formulas_stay_text_and_numbers_stay_numbers(write):
    ids = ["=SUM(A1)", "@a", "+b", "-c", "007", "a\r=1"]
    values = [-1.5, 1 / 3, np.nan, 0, 1e-300, 2]
    table = pd.DataFrame({"=1+1": values}, index=pd.Index(ids, name="id"))
    with write_table(table, "scores.csv", index=True).open(newline="") as written:
        header, *rows = csv.reader(written)
    assert header == ["id", "'=1+1"]
    assert [row[0] for row in rows] == ["'=SUM(A1)", "'@a", "'+b", "'-c", "007", "a\r=1"]
    assert rows[0][1] == "-1.5"
    again = read_table("scores.csv")
    assert again.id.tolist()[:5] == ids[:5]
    np.testing.assert_allclose(again["=1+1"], values, rtol=1e-15)
    assert table.index.tolist() == ids


def test_wrong_paths_say_what_to_do(write):
    write("people.csv", CLEAN)
    write("old.xls", "x")
    for path, cause in [("peple.csv", "'people.csv'"), (".", "folder"), ("old.xls", r"\.xlsx")]:
        with pytest.raises(InputError, match=cause):
            read_table(path)
