"""Tables as users save them give the same result as clean ones."""

import contextlib
import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch.corpus.checkpoint_table import read_checkpoint_table
from raysearch.corpus.manifest import read_manifest, write_manifest
from raysearch.corpus.predictions import read_predictions
from raysearch.corpus.tables import formats as table_formats
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from tests.support.corpus import write_wav
from tests.support.messages import mentions

HEADER = ["audio", "label", "gender", "speaker", "split", "transcript"]
ROWS = [
    ["wav/a.wav", "joy", "female", "03", "train", 'Schön, "wirklich"; ja'],
    ["wav/b.wav", "anger", "male", "10", "dev", "Größe’s"],
    ["wav/c.wav", "joy", "", "10", "test", ""],
]


def text_of(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def read(folder, content, name="table.csv", reader=read_manifest):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(folder / name)


def expected(folder):
    return [Utterance(a, str(folder / a), label, gender, "all", *rest) for a, label, gender, *rest in ROWS]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from([[], [["My corpus"], []], [["sep=;"]], [["audio, by gender", "", ""]]]),
    header=st.sampled_from([HEADER, [" Path", "EMOTION ", "Sex", "Speaker ID", "set", "Text"]]),
    female=st.sampled_from(["female", "F", " Woman "]),
    dev=st.sampled_from(["dev", "Valid", "VAL"]),
    slash=st.sampled_from("/\\"),
    blank=st.sampled_from([[], [[]], [[""] * 6]]),
)
def test_any_mix_of_habits_reads_the_same(
    folder, delimiter, encoding, ending, quoting, above, header, female, dev, slash, blank
):
    rows = [[row[0].replace("/", slash), f" {row[1].upper()}", *row[2:]] for row in ROWS]
    rows[0][2], rows[1][4] = female, dev
    text = text_of(
        [*above, header, rows[0], *blank, *rows[1:], *blank],
        delimiter=delimiter,
        lineterminator=ending,
        quoting=quoting,
    )
    assert read(folder, text.encode(encoding)) == expected(folder)


@pytest.mark.parametrize("transcript", ["今日はとても嬉しいです。", "え"])
def test_shift_jis(folder, transcript):
    (found,) = read(folder, f"audio,label,gender,transcript\na.wav,怒り,女性,{transcript}\n".encode("cp932"))
    assert (found.label, found.gender, found.transcript) == ("怒り", "female", transcript)


def test_a_file_that_is_not_utf_8_is_never_read_in_silence(folder, caplog):
    text = "audio,label,gender,text\na,joy,f,äöüäöü\n".encode()
    assert (read(folder, text)[0].transcript, caplog.text) == ("äöüäöü", "")
    read(folder, text + b"b,joy,f,\xff")
    assert mentions(caplog.text, folder, "UTF-8")


def test_other_formats_read_the_same(folder):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    assert read(folder, "\n".join(map(json.dumps, records)), "m.jsonl") == expected(folder)
    pq.write_table(pa.Table.from_pylist(records), folder / "m.parquet")
    assert read_manifest(folder / "m.parquet") == expected(folder)
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Title"], [], HEADER, *ROWS):
        sheet.append(row)
    sheet["D4"], sheet["D4"].number_format = 3, "00"
    book.save(folder / "m.xlsx")
    assert read_manifest(folder / "m.xlsx") == expected(folder)


def test_a_path_from_a_windows_machine_is_found_beside_the_manifest(folder):
    clip = write_wav(folder / "wav" / "a.wav")
    assert read(folder, "audio,label,gender\nC:\\Users\\me\\wav\\a.wav,joy,f")[0].audio == str(clip)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("audio,label,gender\na,joy,f\nb,joy,0", "line 3:.*--group-map gender:0="),
        ("audio,label\na,joy", "gender.*sex"),
        ("audio,label,gender\na,,f", "line 2: label"),
        ("audio,label,gender,split\na,joy,f,rest", "split.*'rest'"),
        ("audio,label,gender,split\na,joy,f,dev\nb,joy,f,", "line 3: split"),
        ("id,audio,label,gender\n1,a,joy,f\n1,b,joy,f", "id '1'.*line 2"),
        ("audio,label,Label,gender\na,joy,joy,f", "two columns called label"),
        ("path,file,label,gender\na,b,joy,f", "file.*path.*audio"),
        ("audio,label,gender\na,joy,f,oh, well", "line 2: 5 .* 3"),
        ("audio,label,language,gender\na,joy,f\nb,joy,en,f", "line 2: 3 .* 4"),
        ('audio,label,gender,text\na,joy,f,"oh\nb,joy,m,so\n', "line 2:.*quote"),
        ("audio,label,gender\n", "no rows"),
        ("", "is empty"),
        ('{"audio": "a"}\n{"audio": ', "line 2:.*JSON"),
        (b"PAR1 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "xlsx"),
        (b"audio,label,gender\na,joy,\x81\n", "UTF-8"),
    ],
)
def test_a_fault_is_named(folder, content, message):
    with pytest.raises(UserError, match=message):
        read(folder, content)


def test_a_table_past_a_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(table_formats, "MAX_ROWS", 2)
    with pytest.raises(UserError, match="2 rows"):
        read(folder, text_of([HEADER, *ROWS]))
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(table_formats.MAX_BYTES + 2**20)
    with pytest.raises(UserError, match="536,870,912"):
        read_manifest(folder / "huge.csv")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([b"", b"audio,label,gender,prediction\n", b"checkpoint;wf1;avg_gap\n", b'{"audio":']),
    st.binary(max_size=60),
)
def test_any_bytes_are_read_or_refused_and_never_crash(folder, start, rest):
    for reader in (read_manifest, read_checkpoint_table, lambda path: read_predictions(path, ["gender"], ["language"])):
        with contextlib.suppress(UserError):
            assert read(folder, start + rest, reader=reader)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text("=+-@'\",;|\\ aü語", max_size=8), st.sampled_from([".csv", ".tsv", ".jsonl", ".parquet"]))
def test_a_written_manifest_reads_back_and_holds_no_formula(folder, text, suffix):
    utterance = Utterance("u", str(folder / "a.wav"), "joy", transcript=" ".join(text.split()))
    write_manifest([utterance], folder / f"out{suffix}", overwrite=True)
    assert read_manifest(folder / f"out{suffix}") == [utterance]
    if suffix == ".csv":
        cells = list(csv.reader((folder / "out.csv").read_text().splitlines()))[1]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_checkpoint_tables_take_decimal_commas_and_refuse_fractions(folder):
    rows = read(folder, "Checkpoint;W-F1;AVG gap\n03;57,5;3 %\nb;NaN;\n", reader=read_checkpoint_table)
    assert [row.as_json() for row in rows] == [
        {"checkpoint": "03", "wf1": 57.5, "score": 57.5, "avg_gap": 3, "gap": 3},
        {"checkpoint": "b", "wf1": None, "score": None, "avg_gap": None, "gap": None},
    ]
    for line, message in (
        ("a,0.57,0.03", "look like fractions"),
        ("a,57,-3", "avg_gap is '-3'"),
        ("a,good,3", "wf1 is 'good'"),
    ):
        with pytest.raises(UserError, match=message):
            read(folder, f"checkpoint,wf1,avg_gap\n{line}", reader=read_checkpoint_table)


def test_predictions_in_another_vocabulary_than_the_labels_are_refused(folder):
    with pytest.raises(UserError, match=r"\(1\).*\(joy\).*--map"):
        read(folder, "label,pred,sex\njoy,1,f", reader=lambda path: read_predictions(path, ["gender"], ["language"]))
