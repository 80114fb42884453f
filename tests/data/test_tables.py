import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.data.tables import MAX_ROW_CHARACTERS, read_table
from pipeline_lib.errors import UserError

COLUMNS = ("text", "label")
CLEAN = [("Café, late", "NA"), ("fine; ok", "007")]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in CLEAN]


def cells(name, content):
    return [row.cells for row in read_table(content if isinstance(content, bytes) else content.encode(), name, COLUMNS)]


def parquet(records):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), stream)
    return stream.getvalue()


SAVED = {
    "clean.csv": 'text,label\n"Café, late",NA\nfine; ok,007\n',
    "excel.CSV": '\ufeffsep=;\r\nText;Label\r\nCafé, late;NA\r\n"fine; ok";007\r\n;\r\n',
    "title.csv": 'Tickets, May; draft\n\n,id, LABEL , Text \n0,1,NA, "Café, late"\n\n1,2,007,fine; ok',
    "joined.csv": 'text,label\r"Café, late",NA,\rtext,label\rfine; ok,007\r',
    "joined-excel.csv": '\ufefftext,label\n"Café, late",NA\n\ufeff"Text",Label\nfine; ok,007\n',
    "tabs.txt": "text\tlabel\nCafé, late\tNA\nfine; ok\t007\n",
    "list.json": "\ufeff" + json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "labels": ["NA"], "data": RECORDS}),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "lines.jsonl": '{"Text": "Café, late", "label ": "NA", "x": [1]}\r\n\r\n{"label": "007", "text": "fine; ok"}\r\n',
    "table.parquet": parquet([*RECORDS, {"text": None, "label": None}]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(name):
    assert cells(name, SAVED[name]) == CLEAN


def test_numbers_and_truth_values_become_text():
    lines = '{"text": 1e3, "label": 1.10}\n{"text": "a", "label": true}\n{"text": "b", "label": NaN}'
    assert cells("a.jsonl", lines) == [("1e3", "1.10"), ("a", "True"), ("b", "")]
    assert cells("a.parquet", parquet([{"text": "a", "label": 0}])) == [("a", "0")]


def test_a_quote_in_unquoted_tsv_is_text():
    assert cells("a.tsv", 'text\tlabel\n"No," he said\ta\n"open\tb\n') == [('"No," he said', "a"), ('"open', "b")]


@given(
    st.lists(st.tuples(*[st.text('ab ,;|"\n\u2028é', min_size=1).filter(lambda cell: cell == cell.strip())] * 2)),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([COLUMNS, *rows])
    assert cells("a.csv", stream.getvalue()) == rows


@given(st.sampled_from(sorted(SAVED)), st.data())
def test_a_damaged_file_gives_rows_or_a_message_that_names_it(name, data):
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    cut = data.draw(st.integers(0, len(content)))
    try:
        rows = cells(name, content[:cut] + data.draw(st.binary(max_size=3)) + content[cut + 2 :])
    except UserError as error:
        assert name in str(error)
    else:
        assert all(isinstance(cell, str) for row in rows for cell in row)


REFUSED = {
    "comma.csv": ("text,label\n\nlate, again,a\n", "row 3: 3 cells under a header of 2"),
    "quote.csv": ('text,label\nok,a\n"open,a\nnext,b\n', "row 3: .*quote is not closed"),
    "quote.tsv": ('text\tlabel\n"open\ta\n5"\tb\n', "row 2: a double quote runs over"),
    "column.csv": ("body;label\nx;a\n", "no column 'text'. Found: 'body', 'label'"),
    "twice.csv": ("text,Text,label\nx,y,a\n", "two columns are named 'text'"),
    "latin.csv": ("text,label\nCafé,a\n".encode("latin-1"), "line 2: .*not UTF-8"),
    "long.csv": (f"text,label\n{'x' * (MAX_ROW_CHARACTERS + 1)},a\n", "row 2: .*1,000,000 characters"),
    "long.jsonl": (json.dumps({"text": "x" * MAX_ROW_CHARACTERS, "label": "a"}), "row 1: .*1,000,000 characters"),
    "key.jsonl": ('\n\n{"text": "x"}\n{"text": "y"}', "row 3: there is no column 'label'"),
    "twice.jsonl": ('{"text": "x", "label": "a", "label": "b"}', "row 1: two columns"),
    "several.json": ('[{"text": "x", "label": ["a", "b"]}]', "row 1: expected text or a number"),
    "strings.json": ('["x"]', "row 1: expected an object"),
    "broken.jsonl": ('{"text": "x", "label": "a"}\n{"text"', "line 2, column 8: invalid JSON"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "text.parquet": ("text,label", "no Parquet file"),
    "book.xlsx": (b"PK", "Save it as .csv"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_file_is_refused_with_its_row_and_cause(name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        cells(name, content)


def test_a_header_that_returns_in_another_order_is_refused():
    with pytest.raises(UserError, match="row 3: the header comes again"):
        cells("a.csv", "text,label\nfine,x\nlabel,text\ny,late\n")


def test_a_missing_column_is_reported_with_the_header_and_not_the_title():
    with pytest.raises(UserError, match="Found: 'review', 'sentiment'"):
        cells("a.csv", "Review export\nreview,sentiment\nfine,x\n")


def test_a_key_that_other_records_have_may_be_left_out():
    assert cells("a.jsonl", '{"label": "x"}\n{"text": "a", "label": "y"}') == [("", "x"), ("a", "y")]


def test_a_parquet_row_is_blank_only_if_all_its_columns_are():
    records = [{"id": 1, "text": "a", "label": "x"}, {"id": 2, "text": None, "label": None}]
    assert cells("a.parquet", parquet(records)) == [("a", "x"), ("", "")]
