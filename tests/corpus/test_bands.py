from collections import Counter

import pytest

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.manifest import read_corpus, with_bands
from raysearch.corpus.other_answers import read_other_answers
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.bands import attribute_names, band_names, groups_of
from raysearch.errors import UserError
from raysearch.launch.run_setup import started_run
from tests.support.corpus import read_csv, write_csv
from tests.support.sessions import spec_with


def test_bands_have_equal_numbers_of_speakers_and_not_of_rows():
    ages = [*range(20, 29), *[20] * 50]
    name, groups = groups_of("Age", [*map(str, ages), ""], [*(f"s{age}" for age in ages), "x"])
    assert name == "age:23,26"
    assert groups[:9] == ["age below 23"] * 3 + ["age from 23 to under 26"] * 3 + ["age from 26 up"] * 3
    assert groups[-1] == ""


def test_a_value_that_most_share_leaves_two_more_bands():
    _, groups = groups_of("visits", ["0"] * 90 + [str(n) for n in range(1, 11)])
    assert sorted(Counter(groups).values()) == [5, 5, 90]


def test_codes_stay_groups_and_so_do_many_values_if_asked():
    assert groups_of("child", ["0", "1", "1"]) == ("child", ["0", "1", "1"])
    assert groups_of("site:each", sites := [str(n) for n in range(20)]) == ("site:each", sites)


def test_given_cuts_survive_yaml_and_their_bands_sort_as_text():
    assert attribute_names(["Sex", "age:30", "50", "SNR: -5, 2.5"]) == ["sex", "age:30,50", "snr:-5,2.5"]
    assert groups_of("age:50,30", ["29,9", "30", "50"])[1] == list(band_names("age:30,50"))
    assert sorted(names := band_names("age:8,16,100")) == list(names)


@pytest.mark.parametrize(("odd", "cause"), [("65+", "is no number"), ("-1", "no answer"), ("999", "no answer")])
def test_what_is_no_age_joins_no_band(odd, cause):
    with pytest.raises(UserError, match=cause):
        groups_of("age", [*map(str, range(20, 40)), odd])


def test_metrics_print_the_bands(tmp_path):
    rows = [{"label": "ab"[n % 2], "prediction": "a", "age": 20 + n // 2} for n in range(60)]
    result = workflows.metrics(write_csv(tmp_path / "p.csv", rows), group=["age"])
    assert [band["count"] for band in result["languages"]["all"]["groups"].values()] == [20, 20, 20]
    assert "age below 30 (20 rows)" in result["notes"][0]


def test_later_data_is_cut_where_the_first_was(tmp_path):
    def data(ages):
        rows = [{"audio": f"{n}.wav", "label": "joy", "age": n} for n in ages]
        return Data(manifest=[str(write_csv(tmp_path / f"{ages[0]}.csv", rows))], group=["age"])

    first = with_bands(data(range(20, 50)))
    later = with_bands(data(range(60, 90)), stored=first)
    assert first.group == later.group == ["age:30,40"]
    assert {utterance.key(later.group) for utterance in read_corpus(later)} == {"age from 40 up"}
    assert with_bands(data(range(20, 50)), stored=Data(group=["age"])).group == ["age"]  # a run from before bands


def test_another_models_answers_are_paired_by_the_ends_of_their_paths(tmp_path):
    clips = [Utterance(name, f"/data/{name}", "joy") for name in ("a/1.wav", "b/1.wav", "b/2.wav", "b/3.wav")]
    rows = [("C:\\x\\b\\1.wav", "JOY"), ("a/1.wav", "anger"), ("2", "joy"), ("c/9.wav", "joy"), ("c/1.wav", "joy")]
    table = write_csv(tmp_path / "p.csv", [{"file": file, "pred": answer} for file, answer in rows])
    found = read_other_answers(table, clips, ["anger", "joy"])
    assert (found.predictions, found.unpaired) == (["anger", "joy", "joy", None], 2)
    with pytest.raises(UserError, match=r"/data/a/1\.wav.*/data/b/1\.wav"):
        read_other_answers(write_csv(table, [{"audio": "1.wav", "prediction": "joy"}]), clips, ["joy"])


def test_a_run_stores_its_cuts_and_resumes_with_them(tiny, manifest, tmp_path):
    rows = [
        row | {"audio": manifest.parent / row["audio"], "age": 20 + n % 30} for n, row in enumerate(read_csv(manifest))
    ]
    spec = spec_with(tiny(data__manifest=str(write_csv(tmp_path / "m.csv", rows)), data__group="age"))
    said = []
    for _ in range(2):
        with started_run(tmp_path / "run", spec, "train", said.append) as run:
            (name,) = run.info.spec.data.group
            assert name.startswith("age:") and {u.value(name) for u in run.utterances} == set(band_names(name))
    assert any("age is cut into bands" in line for line in said) and said[-1].startswith("Resuming")
