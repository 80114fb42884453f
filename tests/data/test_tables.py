import csv
import gzip
import io
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pipeline_lib.data.readers.cells import MAX_ROW_CHARACTERS
from pipeline_lib.data.readers.tables import read_table
from pipeline_lib.errors import UserError
from tests.data.helpers import workbook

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
    "windows.csv": 'text,label\r\n"Café, late",NA\r\nfine; ok,007\r\n'.encode("cp1252"),
    "unicode.txt": "text\tlabel\r\nCafé, late\tNA\r\nfine; ok\t007\r\n".encode("utf-16"),
    "packed.csv.gz": gzip.compress('text,label\n"Café, late",NA\nfine; ok,007\n'.encode(), mtime=0),
    "packed.jsonl.GZ": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode(), mtime=0),
    "no-suffix": "text|label\nCafé, late|NA\nfine; ok|007\n",
    "records.dat": json.dumps(RECORDS),
    "part-0001": parquet(RECORDS),
    "book.xlsx": workbook(Notes=[["Read me"]], Data=[["Title"], [], ["label", "text"], *(row[::-1] for row in CLEAN)]),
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
    # Every line of a text may pass for a row, and such a file is refused.
    assume(not any("\n" in cell and delimiter in cell for row in rows for cell in row))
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
    "stray.csv": ('text,label\nok,a\nno,b\n"open,b\nnext,a\nonly 5",b\n', "row 4: a double quote runs over 3"),
    "stray-last.csv": ('label,text\na,ok\nb,"open\na,only 5"\n', "row 3: a double quote runs over 2"),
    "stray-unread.csv": ('text,label,note\nok,a,"see\nno,b,\nyes,a,this"\nhm,b,\n', "row 2: a double quote runs"),
    "mixed.tsv": ('text\tlabel\n"ok"\t"a"\n"a "b" c"\t"b"\n', "row 3: other rows are quoted"),
    "mixed-text.tsv": ('text\tlabel\n"ok"\t1\n"no"\t0\n"a "b" c"\t1\n', "row 4: other rows are quoted"),
    "edited.tsv": ('text\tlabel\n"a ""b"""\ta\nok\tb\nno\tb\n"c" d\ta\n', "row 5: other rows are quoted"),
    "headless.tsv": ("a\tfine\nb\tlate\n", "no column 'text'.*by number"),
    "wide.csv": (",".join(f"c{place}" for place in range(5000)), "'c29' and 4,970 more"),
    "cut.csv.gz": (SAVED["packed.csv.gz"][:-9], "damaged gzip"),
    "spoilt.csv": ("text,label\ncafé,a\nthé,b\n".encode() + b"\xe9,a\n", "not wholly UTF-8"),
    "column.csv": ("body;label\nx;a\n", "no column 'text'. Found: 'body', 'label'"),
    "twice.csv": ("text,Text,label\nx,y,a\n", "two columns are named 'text'"),
    "cyrillic.csv": ("text,label\nПлохой товар,a\n".encode("cp1251"), "Save it as UTF-8"),
    "long.csv": (f"text,label\n{'x' * (MAX_ROW_CHARACTERS + 1)},a\n", "row 2: .*1,000,000 characters"),
    "long.jsonl": (json.dumps({"text": "x" * MAX_ROW_CHARACTERS, "label": "a"}), "row 1: .*1,000,000 characters"),
    "key.jsonl": ('\n\n{"text": "x"}\n{"text": "y"}', "row 3: there is no column 'label'"),
    "twice.jsonl": ('{"text": "x", "label": "a", "label": "b"}', "row 1: two columns"),
    "several.json": ('[{"text": "x", "label": ["a", "b"]}]', "row 1: expected text or a number"),
    "strings.json": ('["x"]', "row 1: expected an object"),
    "broken.jsonl": ('{"text": "x", "label": "a"}\n{"text"', "line 2, column 8: invalid JSON"),
    "fenced.jsonl": ("```json\n{}\n```", "line 1, column 1: invalid JSON at '```json"),
    "empty.csv": ("", "Found: nothing$"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "text.parquet": ("text,label", "not a Parquet file"),
    "book.xlsx": (b"PK", "not an Excel workbook"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_file_is_refused_with_its_row_and_cause(name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        cells(name, content)


def test_a_header_that_returns_in_another_order_is_refused():
    with pytest.raises(UserError, match="row 3: the header is repeated"):
        cells("a.csv", "text,label\nfine,x\nlabel,text\ny,late\n")


def test_a_missing_column_is_reported_with_the_header_and_not_the_title():
    with pytest.raises(UserError, match="Found: 'review', 'sentiment'"):
        cells("a.csv", "Review export\nreview,sentiment\nfine,x\n")


def test_a_key_that_other_records_have_may_be_left_out():
    assert cells("a.jsonl", '{"label": "x"}\n{"text": "a", "label": "y"}') == [("", "x"), ("a", "y")]


def test_a_parquet_row_is_blank_only_if_all_its_columns_are():
    records = [{"id": 1, "text": "a", "label": "x"}, {"id": 2, "text": None, "label": None}]
    assert cells("a.parquet", parquet(records)) == [("a", "x"), ("", "")]


@pytest.mark.parametrize("text", ["Hello, Ann\nThanks", "Hi,\n\nit is late, again\nBye, Bo", "ok,\nthanks", "\nlate\n"])
def test_a_text_of_several_lines_is_not_taken_for_merged_rows(text):
    assert cells("a.csv", f'text,label\nok,a\n"{text}",a\nno,b\n') == [("ok", "a"), (text, "a"), ("no", "b")]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "é"),
        ("cp1252", "Ça a été déçu – “Größe” 5€…"),
        ("latin-1", "odd \x81 byte é"),
        ("utf-8", "Ã©Ã© ░▒▓😀"),
        ("utf-8", "# coding: latin-1 é"),
        ("utf-16", "你好"),
    ],
)
def test_a_short_file_keeps_its_characters(encoding, text):
    assert cells("a.csv", f"text,label\n{text},a\n".encode(encoding)) == [(text, "a")]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"text,label\n" + b"x,a\n" * 30_000),
        workbook(Data=[COLUMNS, *([f"{row}" + "x" * 30_000, "a"] for row in range(4))]),
        workbook(Data=[COLUMNS, *[["x" * 30_000, "a"]] * 4]),
    ],
    ids=["gzip", "workbook", "one text in many cells"],
)
def test_the_size_limit_holds_for_unpacked_content(content, monkeypatch):
    monkeypatch.setattr("pipeline_lib.spec.sources.MAX_FILE_BYTES", 100_000)
    assert len(content) < 10_000
    with pytest.raises(UserError, match=r"unpacked.*the limit is 100,000"):
        cells("small", content)


def test_a_far_cell_is_refused_before_the_sheet_is_laid_out():
    with pytest.raises(UserError, match="reaches column AD and row 1048576"):
        cells("a.xlsx", workbook(Data={0: COLUMNS, 1_048_575: [None] * 29 + ["x"]}))


def test_a_sheets_numbers_and_dates_are_text_and_its_rows_keep_their_numbers():
    rows = [[], [None, *COLUMNS], [None, date(2024, 2, 1), 3], [], [None, 0.1 + 0.2, True, "a note"]]
    expected = [(3, ("2024-02-01", "3")), (5, ("0.3", "True"))]
    assert read_table(workbook(Data=rows), "a.xlsx", COLUMNS) == expected
    assert read_table(workbook(Data=rows), "a.xlsx", ["2", "3"]) == expected


def test_of_several_sheets_with_the_columns_one_must_be_named():
    sheets = {"May": [COLUMNS, CLEAN[0]], "June": [COLUMNS, CLEAN[1]]}
    with pytest.raises(UserError, match="the sheets 'May', 'June' all have"):
        cells("a.xlsx", workbook(**sheets))
    assert read_table(workbook(**sheets), "a.xlsx", COLUMNS, sheet="june") == [(2, CLEAN[1])]
    assert cells("a.xlsx", workbook(hidden=["June"], **sheets)) == CLEAN[:1]
    with pytest.raises(UserError, match="unknown sheet 'July'"):
        read_table(workbook(**sheets), "a.xlsx", COLUMNS, sheet="July")


BY_NUMBER = {
    "messages": (
        'ham\t"Go, now" he said\nspam\tWin, "free\nham\tOk, fine\n',
        "21",
        [('"Go, now" he said', "ham"), ('Win, "free', "spam"), ("Ok, fine", "ham")],
    ),
    "news.csv": (
        '"3","Up","A ""big"" day"\n"4","Down","Sad, slow"\n',
        "231",
        [("Up", 'A "big" day', "3"), ("Down", "Sad, slow", "4")],
    ),
    "tweets.csv": ('"0","17","olé; no"\n"4","18","yes"\n'.encode("latin-1"), "31", [("olé; no", "0"), ("yes", "4")]),
    "numbers-as-data.csv": ("1,1,ok\n2,3,no\n3,1,hm\n", "32", [("ok", "1"), ("no", "3"), ("hm", "1")]),
    "numbers-as-names.csv": ("id,1,2\n7,ok,a\n8,no,b\n", "12", [("ok", "a"), ("no", "b")]),
    "usual-header.csv": ("Export\nkind;text\na;ok\nb;no\n", "21", [("ok", "a"), ("no", "b")]),
    "header-over-numbers.tsv": ("v1\tv2\n0\tok\n1\tno\n", "21", [("ok", "0"), ("no", "1")]),
    "pandas.csv": ("0,1\nok,1\nno,0\n", "12", [("ok", "1"), ("no", "0")]),
    "table.parquet": (parquet(RECORDS), "12", CLEAN),
}


@pytest.mark.parametrize("name", BY_NUMBER)
def test_columns_by_number_neither_lose_nor_invent_a_row(name):
    content, columns, expected = BY_NUMBER[name]
    rows = read_table(content if isinstance(content, bytes) else content.encode(), name, list(columns))
    assert [row.cells for row in rows] == expected


def test_a_first_row_that_may_be_either_needs_the_header_setting():
    content, rest = b"v1,v2\na,ok\na,no\n", [(2, ("ok", "a")), (3, ("no", "a"))]
    with pytest.raises(UserError, match=r"row 1 \('v1', 'v2'\) may be a header or an example"):
        read_table(content, "a.csv", ["2", "1"])
    assert read_table(content, "a.csv", ["2", "1"], header=True) == rest
    assert read_table(content, "a.csv", ["2", "1"], header=False) == [(1, ("v2", "v1")), *rest]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (b"a,ok\na,late, again\nb,no\n", ["2", "1"], "row 2: 3 cells among rows of 2"),
        (b"a,ok\na,no\n", ["3", "1"], "no column '3'"),
        (b"text,label\nok,a\n", ["text", "1"], "the same column"),
    ],
)
def test_numbers_that_do_not_fit_are_refused(content, columns, message):
    with pytest.raises(UserError, match=message):
        read_table(content, "a.csv", columns)


def chat(*turns, **others):
    return json.dumps({"messages": [{"role": role, "content": content} for role, content in turns], **others}) + "\n"


def test_a_chats_last_assistant_turn_is_its_answer():
    short = chat(("user", [{"type": "text", "text": "Late"}]), ("assistant", "a"))
    long = chat(("system", "Sort"), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Lost"), ("assistant", "b"))
    shared = json.dumps({"conversations": [{"from": "human", "value": "Slow"}, {"from": "gpt", "value": "c"}]})
    expected = [("Late", "a"), ("system: Sort\nuser: Hi\nassistant: Yes?\nuser: Lost", "b"), ("Slow", "c")]
    assert cells("a.jsonl", short + long + shared) == expected
    assert cells("a.jsonl", short) == expected[:1]
    assert cells("a.jsonl", chat(("user", "Hi"), ("assistant", "No"), label="x")) == [("user: Hi\nassistant: No", "x")]
    with pytest.raises(UserError, match="row 2: the chat does not end in an assistant turn"):
        cells("a.jsonl", short + chat(("user", "Hi")))
    with pytest.raises(UserError, match=r"row 1: a turn .* other than text"):
        cells("a.jsonl", chat(("user", [{"type": "image_url"}]), ("assistant", "a")))


def test_a_list_named_messages_may_hold_plain_rows():
    assert cells("a.json", json.dumps({"messages": [record | {"role": "user"} for record in RECORDS]})) == CLEAN
