import bz2
import gzip
import json
import lzma
import re
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from producers import DriftlineError
from producers.tables import Kind, TableOptions, files, read_table
from producers.tables.table import rows

CLEAN = """\
air_temp,region,price,promo,sales
21.5,north,1234.5,true,34
-3.25,Zürich,999.125,false,1200
,south east,12.0,true,7
0.5,north,15000.75,false,
"""
NAMES = ("air_temp", "region", "price", "promo", "sales")
ROWS = [
    (21.5, "north", 1234.5, True, 34),
    (-3.25, "Zürich", 999.125, False, 1200),
    (None, "south east", 12.0, True, 7),
    (0.5, "north", 15000.75, False, None),
]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",")
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in ROWS)


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def parquet():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(list(zip(*ROWS, strict=True)), names=NAMES), sink)
    return sink.getvalue().to_pybytes()


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', GERMAN),
    "thousands points": GERMAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("15000", "15\u00a0000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "exponents and a typographic minus": CLEAN.replace("21.5", "2.15E+01").replace("-3", "−3"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title and details": "Sales,,,,\nExported,2024-01-02,,,\n,,,,\n" + CLEAN,
    "group names": "Weather,,Shop,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "trailing columns": each_line(lambda line: line + ",,"),
    "trailing columns on some rows": CLEAN.replace("34\n", "34,,\n"),
    "row numbers": "," + HEADER + "\n" + each_line(lambda line: "0," + line, BODY),
    "spaces": CLEAN.replace(",", " , "),
    "NA": CLEAN.replace("\n,", "\nNA,").replace("false,\n", "false,n/a\n"),
    "upper-case booleans": CLEAN.replace("true", "TRUE"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2 -1": bz2.compress(CLEAN.encode(), 1),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "xz": lzma.compress(CLEAN.encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines with NaN and absent fields": JSON_LINES.replace(', "sales": null', "").replace(
        "null", "NaN"
    ),
    "gzipped JSON Lines": gzip.compress(JSON_LINES.encode()),
    "Parquet": parquet(),
}

REFUSED = {
    "": "empty",
    HEADER: "no rows",
    BODY: "line 1 holds values.*--columns",
    "39,clerk,13\n50,manager,9\n": "no column 'sales'.*--columns",
    "0,0,clerk\n1,0,manager\n": "2 columns are named '0'.*--columns",
    CLEAN.replace("-3.25", "#DIV/0!"): "'#DIV/0!' on line 3.*--missing",
    CLEAN.replace("-3.25", "inf"): "'inf' on line 3",
    CLEAN.replace("-3.25", "(3.25)"): r"'\(3.25\)' on line 3",
    CLEAN.replace("-3.25", '"-3,25"'): "mixes decimal marks",
    CLEAN.replace("-3.25", "-3,25"): "line 3 has 6 cell",
    CLEAN.replace("Zürich", '"Zürich'): "line 3 has an unclosed",
    CLEAN.replace("price", "region"): "2 columns are named 'region'",
    CLEAN + "1.5,nor": "line 6 has 2 cell",
    CLEAN + CLEAN: "on line 6",
    CLEAN + ",Total,,,1241\n": "line 6 looks like a row of totals",
    CLEAN + "18.75,,17246.375,,1241\n": "line 6 looks like a row of totals",
    GERMAN.replace("1200", "1.200") + ";Total;;;1.241\n": "line 6 looks like a row of totals",
    CLEAN + "4.7,Total,17200,,413\n": "line 6 looks like a row of totals",
    CLEAN + ",Total,,,\n": "line 6 looks like a row of totals",
    "shop,sales\na,3\nb,4\nTotal,7\n": "line 4 looks like a row of totals",
    "mass,sales\n12 kg,1\n13 kg,2\nunknown,3\n": "'unknown' on line 4",
    "mass,sales\n12 kg,1\n#N/V,2\nunknown,3\nlost,4\n13 kg,5\n14 kg,6\n": "holds numbers",
    "mass,sales\n1,1\n2,2\n3-4,3\n": "'3-4' on line 4",
    "mass,sales\n1.5,1\n2.5,2\nunder 1,3\nunder 1,4\n": "'under 1' on line 4",
    "mass,sales\n1.5 kg,1\n2 kg,2\n": "'1.5 kg' on line 2",
    "mass,sales\nunknown,1\nunknown,2\n3,4\n": "'unknown' on line 2",
    'mass,sales\n"1,234",1\n': "'1,234' on line 2.*--decimal",
    "mass;sales\n1.234;1\n": "'1.234' on line 2.*--decimal",
    GERMAN.encode("cp1252"): r"not UTF-8 at .*Z\\xfcrich.*--encoding cp1252",
    "город,sales\nМосква,1\n".encode("utf-16-le"): "NUL bytes.*--encoding utf-16-le",
    CLEAN.encode("utf-16")[:-1]: "not UTF-16",
    "город,sales\nМосква,1\n".encode("cp1251"): "--encoding",
    CLEAN.encode() + "1,Zürich,1,true,1\n".encode("cp1252"): "not UTF-8",
    gzip.compress(CLEAN.encode())[:-20]: "cut short",
    gzip.compress(CLEAN.encode())[:12] + b"\xff" * 60: "damaged",
    lzma.compress(CLEAN.encode())[:30] + b"\xff" * 60: "damaged",
    b"\x28\xb5\x2f\xfd" + b"\xff" * 60: "damaged",
    parquet()[:-20]: "cut short",
    "% Sales\n\n@RELATION shop\n@attribute sales numeric\n@data\n1\n": "ARFF",
    b"PK\x03\x04 a workbook": "Save the table as CSV",
    "# exported today\n" + JSON_LINES: "line 1 is not a JSON",
    '[{"sales": 1}]': "line 1 is not a JSON object",
    '{"sales": 1}\n{"sales": 2, "a": [1]}': "line 2: field 'a' is nested",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableOptions(**options))

    return read


def values(table):
    return [(*row.features, row.label) if table.target else row.features for row in rows(table)]


@pytest.mark.parametrize("target", ["sales", None])
@pytest.mark.parametrize("variant", SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, variant, target):
    table = read(SAME_TABLE[variant], target=target)
    assert repr(values(table)) == repr(ROWS)
    assert tuple(column.name for column in table.features) == NAMES[: 4 if target else 5]


@pytest.mark.parametrize(("content", "cause"), REFUSED.items(), ids=list(REFUSED.values()))
def test_a_broken_or_ambiguous_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(DriftlineError, match=cause):
        read(content, target="sales")


@pytest.mark.parametrize(
    ("saved", "named"),
    [("cp1252", "windows-1252"), ("mac_roman", "mac_roman"), ("utf-8-sig", "UTF8")],
)
def test_a_named_encoding_gives_the_clean_rows(read, saved, named):
    quoted = CLEAN.replace("air_temp", '"air_temp"')
    table = read(quoted.encode(saved), encoding=named)
    assert (values(table), tuple(table.feature_names)) == (ROWS, NAMES)


def test_a_byte_that_is_not_utf_8_is_found_at_the_end_of_a_long_file(read):
    with pytest.raises(DriftlineError, match=r"not UTF-8 at .*caf\\xe9"):
        read(b"drink,sales\n" + b"tea,1\n" * 20_000 + b"caf\xe9,2\n")


@pytest.mark.parametrize("name", ["plain.csv.gz", "packed.csv"])
def test_the_name_of_a_file_says_nothing_of_its_compression(tmp_path, name):
    content = CLEAN.encode()
    (tmp_path / name).write_bytes(content if "plain" in name else gzip.compress(content))
    assert values(read_table(tmp_path / name, TableOptions())) == ROWS


@pytest.mark.parametrize("before", [2, 30])
def test_a_last_row_named_total_that_holds_no_sums_is_read(read, before):
    body = "".join(f"{row + 1},Shell,{1.5 + row}\n" for row in range(before))
    table = read(f"pump,brand,price\n{body}{before + 1},Total,1.75\n")
    assert values(table)[-1] == (before + 1, "Total", 1.75)
    assert "holds no sums" in table.notes[0]


@pytest.mark.parametrize(
    "grades",
    [
        ("new", "7 years", "7 years", "more than 7"),
        ("new", "7 years", "7 years", "6 years", "used"),
        ("1 vehicle", "2 vehicles", "3 to 4"),
        ("< 1 year", "2 years", "3 years", "10+ years"),
        ("none", "1", "1", "2-4", "more than 4"),
        ("0", "1", "2", "3+", "3+"),
    ],
    ids=" ".join,
)
def test_grades_with_numbers_in_them_are_categories(read, grades):
    table = read("age,y\n" + "".join(f"{grade},1\n" for grade in grades), target="y")
    assert values(table) == [(grade, 1) for grade in grades]
    assert "'age' is read as the categories" in table.notes[0]


def test_all_faulty_columns_are_named_at_once(read):
    with pytest.raises(DriftlineError) as refusal:
        read("a;b;fine;c\n1;2 kg;1;1.5\n#REF!;3 kg;2;2,5\n")
    assert re.findall(r"column '(\w+)'", str(refusal.value)) == ["a", "b", "c"]
    with pytest.raises(DriftlineError, match="'a', 'c' is nested"):
        read('{"a": [1], "b": 1, "c": {}}')


def test_a_category_is_tidied_and_keeps_its_case(read):
    written = ["1.0", " TRUE", "2.5", "Zu\u0308rich"]
    table = read("a,y\n" + "".join(f"{cell},1\n" for cell in written), categorical=("a",))
    assert [row[0] for row in values(table)] == ["1", "TRUE", "2.5", "Zürich"]


@pytest.mark.parametrize(
    "content", [BODY, "\n" + BODY, "sep=,\n" + BODY, each_line(lambda line: line + ",", BODY)]
)
def test_the_columns_option_stands_in_for_a_header(read, content):
    table = read(content, columns=NAMES, target="sales")
    assert values(table) == ROWS
    assert [column.name for column in table.features] == list(NAMES[:4])


@pytest.mark.parametrize(
    ("content", "names", "cause"),
    [
        (BODY, NAMES[:4], "names 4 column.* line 1 has 5"),
        (BODY, (*NAMES, "more"), "names 6 column.* line 1 has 5"),
        (BODY + "1,2\n", NAMES, "line 5 has 2 cell.* --columns names 5"),
        (BODY, tuple("abcda"), "2 columns are named 'a'"),
        (CLEAN, tuple("abcde"), "line 1 looks like a header"),
        ("Town,Shop\nBern,north\n", ("town", "shop"), "line 1 looks like a header"),
        (JSON_LINES, tuple("abcde"), "drop --columns"),
        (parquet(), tuple("abcde"), "drop --columns"),
    ],
    ids=range(8),
)
def test_names_that_do_not_fit_the_file_are_refused(read, content, names, cause):
    with pytest.raises(DriftlineError, match=cause):
        read(content, columns=names)


def test_names_match_in_any_case_and_keep_the_users_spelling(read):
    header = "Air Temp ,REGION,Price,Promo,SALES\n"
    table = read(header + BODY, target="sales", features=NAMES[:4])
    assert [column.name for column in (*table.features, table.target)] == list(NAMES)
    assert values(table) == ROWS


def test_a_mistyped_name_gets_a_suggestion(read):
    with pytest.raises(DriftlineError, match="Did you mean 'sales'"):
        read(CLEAN, target="salez")


def test_a_file_without_a_header_does_not_lose_its_first_row(read):
    with pytest.raises(DriftlineError, match="line 1 holds values"):
        read("5.1,3.5,setosa\n4.9,3.0,setosa\n")


def test_a_value_that_is_given_as_a_name_does_not_make_its_row_the_header(read):
    with pytest.raises(DriftlineError, match="no column 'Zürich'"):
        read(CLEAN, target="Zürich")


def test_rows_without_a_target_are_counted(read):
    table = read(CLEAN, target="sales")
    assert (table.rows, table.target.gaps) == (4, 1)


@pytest.mark.parametrize("cell", ["-999", "-999.0", "-9.99e2", "broken"])
def test_a_sentinel_is_a_gap_however_it_is_spelled(read, cell):
    table = read(CLEAN.replace("\n,", f"\n{cell},"), missing=("-999", "broken"))
    assert values(table) == ROWS
    assert table.features[0].gaps == 1


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.234), (",", 1234)])
def test_the_decimal_option_settles_an_ambiguous_number(read, decimal, expected):
    assert values(read("a;b\n1.234;5\n", decimal=decimal)) == [(expected, 5)]


def test_the_encoding_option_reads_other_scripts(read):
    assert values(read("a,b\nМосква,1\n".encode("cp1251"), encoding="cp1251")) == [("Москва", 1)]


def test_identifiers_and_codes_are_taken_as_written(read):
    text = "ID,country,zip,serial\n007,NA,01234,12345678901234567891\n"
    (row,) = rows(read(text, key="country", categorical=("zip",)))
    assert (row.id, row.key, row.features) == ("007", "NA", ("01234", "12345678901234567891"))


def test_a_column_that_is_left_out_may_hold_anything(read):
    assert len(values(read(CLEAN.replace("-3.25", "#REF!"), exclude=("air temp",)))) == 4


def test_kinds_are_told_apart(read):
    table = read("a,b,c,d,e\n1,x,31/01/2024,,true\n2,none,01/02/2024,,false\n")
    kinds = [column.kind for column in table.features]
    assert kinds == [Kind.NUMBER, Kind.TEXT, Kind.DATE, Kind.EMPTY, Kind.BOOLEAN]
    assert table.features[1].values == ("none", "x")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (SAME_TABLE["title"], "header is on line 3"),
        (SAME_TABLE["row numbers"], "column 1 has no name"),
        (GERMAN, "decimal mark"),
        (CLEAN.replace("Zürich", "North"), "both 'North' and 'north'"),
        (CLEAN.replace("Zürich", "NA"), "'NA' is read as a missing value"),
        (CLEAN.replace(",7\n", ",007\n"), "leading zeros"),
        (JSON_LINES.replace("price", "Price", 1), "'Price' and 'price'"),
    ],
    ids=range(7),
)
def test_what_the_reader_assumed_is_said(read, content, note):
    assert any(note in said for said in read(content).notes)
    assert not read(CLEAN).notes


class TestEvidenceFromTheEndOfALongFile:
    @pytest.fixture(autouse=True)
    def small_chunks(self, monkeypatch):
        monkeypatch.setattr(files, "_CHUNK_CELLS", 128)
        monkeypatch.setattr("producers.tables.table._KEPT_BYTES", 2000)

    def test_settles_the_decimal_mark(self, read):
        table = read("a;b\n" + "1.234;1\n" * 500 + "2,5;1\n")
        assert values(table) == [(1234, 1)] * 500 + [(2.5, 1)]

    def test_keeps_fractions(self, read):
        assert values(read("a,b\n" + "1,1\n" * 500 + "2.5,25e-1\n"))[-1] == (2.5, 2.5)

    def test_refuses_before_any_row_is_given(self, read):
        with pytest.raises(DriftlineError, match="'oops' on line 503"):
            read("a,b\n" + '1,"x\ny"\n' + "1,x\n" * 499 + "oops,x\n")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.binary(max_size=60) | st.text('ab1.,;-e"\t\r\n {}:\0é', max_size=40).map(str.encode))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "arbitrary"
    path.write_bytes(b"a,b\n" * (len(content) % 2) + content)
    try:
        table = read_table(path, TableOptions())
    except DriftlineError:
        return
    assert len(values(table)) == table.rows


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4))
def test_every_number_that_python_prints_comes_back_exactly(tmp_path_factory, numbers):
    path = tmp_path_factory.getbasetemp() / "numbers"
    path.write_text("a,b\n" + "".join(f"{number!r},x\n" for number in numbers))
    assert [row[0] for row in values(read_table(path, TableOptions()))] == numbers
