"""Do the intervals, the noise floor and `confirm` keep their promises? A simulation with known true gaps.

    python -m benchmarks.statistics_check [--runs 500] [--other-claims | --loopholes] [--json]

A classifier is right with a probability that depends on the speaker and, if it has a gap, on the gender;
otherwise it answers with any other class. Classes are as unequal as MELD's. Its true gap is the AVG gap of
its expected counts: over new speakers where there are many, and over the same six where there are few,
since then utterances are resampled and the result is stated for those speakers only.
"""

import argparse
import functools
import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from benchmarks import loopholes
from raysearch.fairness import claims
from raysearch.fairness.cells import Cells
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.metrics import Outcomes, defined_mean, language_figure
from raysearch.fairness.resampling import Resampler
from raysearch.report.table_formats import Table

SHARES = np.array([0.47, 0.17, 0.12, 0.11, 0.07, 0.03, 0.03])
CLASSES = [f"class {index}" for index in range(len(SHARES))]
LANGUAGES, GROUPS = ["de", "en", "ja"], ["female", "male"]
ACCURACY, SPEAKER_DEVIATION = 0.58, 0.05
LIMIT, CANDIDATES, RESAMPLES = 5.0, 20, 400
TRUE_GAPS = (0.0, 2.0, 7.0)


@dataclass(frozen=True)
class World:
    speakers: int  # per gender; each speaks every language, as in a dubbed series
    utterances: int = 1000  # per language

    @property
    def few(self) -> bool:
        return self.speakers < 5


WORLDS = {"few speakers": World(3), "six speakers a gender": World(6), "many speakers": World(30)}


class Sample:
    """One split: who says what."""

    def __init__(self, world: World, random: np.random.Generator, effects: np.ndarray | None = None) -> None:
        self.random, size = random, 3 * world.utterances
        # Centred within each gender, the same few speakers leave a blind model with a true gap of 0.
        fresh = random.normal(0, SPEAKER_DEVIATION, (2, world.speakers))
        self.effects = (fresh - fresh.mean(axis=1, keepdims=True) * world.few) if effects is None else effects
        group, self.speaker = random.integers(2, size=size), random.integers(world.speakers, size=size)
        self.cells = Cells(LANGUAGES, GROUPS, np.arange(size) % 3, group)
        self.label = random.choice(len(SHARES), size, p=SHARES)
        names = [f"{g}-{s}" for g, s in zip(group, self.speaker, strict=True)]
        self.resampler = Resampler(self.cells, self.label, names, [""] * size, RESAMPLES, int(random.integers(2**31)))

    def outcomes(self, lead: float, accuracy: float | np.ndarray = ACCURACY) -> Outcomes:
        """Of a classifier that is right `lead` more often for men than for women."""
        group, size = self.cells.group, len(self.label)
        right = self.random.random(size) < accuracy + lead * (group - 0.5) + self.effects[group, self.speaker]
        wrong = (self.label + self.random.integers(1, len(SHARES), size)) % len(SHARES)
        return Outcomes(self.cells, CLASSES, self.label, np.where(right, self.label, wrong))

    def estimate(self, lead: float, accuracy: float = ACCURACY) -> Estimate:
        return Estimate(self.outcomes(lead, accuracy), self.resampler)

    def changed(self, by: np.ndarray) -> Estimate:
        """Of a blind classifier whose chance of being right is changed for each utterance."""
        return Estimate(self.outcomes(0, ACCURACY + by), self.resampler)


def wf1_at(right: float) -> float:
    predicted = right * SHARES + (1 - right) * (1 - SHARES) / (len(SHARES) - 1)
    return 100 * float((SHARES * 2 * right * SHARES / (SHARES + predicted)).sum())


def avg_gap(counts: np.ndarray) -> float:
    return float(defined_mean(language_figure(counts, "avg_gap")))


@functools.cache
def lead_for(gap: float) -> float:
    """The difference in accuracy that gives this true AVG gap."""

    def true_gap(lead: float) -> float:
        counts = np.zeros((3, 1, 3, len(SHARES)))
        for group, right in enumerate((ACCURACY - lead / 2, ACCURACY + lead / 2)):
            counts[:, 0, group] = (
                SHARES,
                right * SHARES + (1 - right) * (1 - SHARES) / (len(SHARES) - 1),
                right * SHARES,
            )
        return avg_gap(counts)

    return optimize.brentq(lambda lead: true_gap(lead) - gap, 0, 0.5) if gap else 0.0


def samples(world: World, random: np.random.Generator) -> tuple[Sample, Sample]:
    dev = Sample(world, random)
    return dev, Sample(world, random, dev.effects if world.few else None)


def confirms(dev: Sample, test: Sample, lead: float) -> tuple[bool, bool]:
    """Whether the best of the dev gaps is within the limit, and whether the test split confirms any candidate."""
    on_dev = sorted(gap for _ in range(CANDIDATES) if (gap := avg_gap(dev.outcomes(lead).counts())) <= LIMIT)
    tested = claims.until_one_fails(on_dev, lambda _: [claims.gap_at_most(test.estimate(lead), LIMIT)])
    return bool(on_dev), any(bounds[0].holds for _, bounds in tested)


def other_claims(world: World, seed: int) -> dict[str, bool]:
    """Each false claim misses its limit by a tenth of a point, in one figure alone, which is the hardest to refuse."""
    dev, test = samples(world, np.random.default_rng(seed))
    erm, drop = test.estimate(0), (LIMIT + 0.1) / 100
    men = test.cells.group == 1
    # A group's W-F1 is not quite its accuracy, so the limit is set from the true drop.
    true_drop = wf1_at(ACCURACY) - wf1_at(ACCURACY - drop) - 0.1
    one_group, both = test.changed(-drop * men), test.changed(np.full(len(men), -drop))
    # The commonest class in one language: the rare ones' bounds would refuse any small limit by themselves.
    commonest = (test.label == 0) & (test.cells.language == 0)
    recall, wide = test.changed(0.601 * commonest * (men - 0.5)), lead_for(7.0)
    worst = dev.estimate(wide).language_gaps()
    language = int(np.argmax([gap.value for gap in worst]))
    level = test.changed(wide * (men - 0.5) * (test.cells.language == 0))
    erms_worst = test.estimate(wide).language_gaps()[language]
    measures = [Estimate(sample.outcomes(wide), sample.resampler, "equal_opportunity") for sample in (dev, test, test)]
    return {
        "a cost just over its limit: confirmed": claims.wf1_drop_at_most(both, erm, true_drop).holds,
        "one group's cost just over its limit: confirmed": claims.group_drops_at_most(one_group, erm, true_drop).holds,
        "no group's cost, limit 5: confirmed": claims.group_drops_at_most(test.estimate(0), erm, LIMIT).holds,
        "one recall gap of 60.1, limit 60: confirmed": claims.recall_gaps_at_most(recall, 60).holds,
        "no recall gap, limit 60: confirmed": claims.recall_gaps_at_most(erm, 60).holds,
        "worst language as ERM's: confirmed as smaller": claims.smaller_than(
            level, level.language_gaps(), erms_worst, worst[language].signs
        ).holds,
        "equal opportunity as ERM's: confirmed as smaller": claims.smaller_than(
            measures[1], [measures[1].gap()], measures[2].gap(), measures[0].gap().signs
        ).holds,
        "a blind model's largest recall gap: beyond noise": erm.noise_floor("worst_recall_gap").p_value < 0.05,
    }


def one_run(world: World, seed: int) -> dict[str, bool]:
    random = np.random.default_rng(seed)
    dev, test = samples(world, random)
    found, estimates = {}, {gap: dev.estimate(lead_for(gap)) for gap in TRUE_GAPS}
    for gap, estimate in estimates.items():
        low, high = estimate.interval("avg_gap")
        found[f"interval covers a true gap of {gap:g}"] = low <= gap <= high
    low, high = estimates[7.0].minus(estimates[0.0])["avg_gap"].interval
    found["paired interval covers a true difference of 7"] = low <= 7 <= high
    low, high = dev.estimate(0).minus(estimates[0.0])["avg_gap"].interval
    found["paired interval covers a true difference of 0"] = low <= 0 <= high
    # Here the speakers of a blind model differ by chance alone, whatever their gender.
    found["noise floor: p < 0.05 for a blind model"] = estimates[0.0].noise_floor().p_value < 0.05
    found["noise floor: p < 0.05 for a true gap of 7"] = estimates[7.0].noise_floor().p_value < 0.05

    trusted, confirmed = confirms(dev, test, lead_for(LIMIT + 0.1))
    found["true gap 5.1, limit 5: best of 20 dev gaps passes"] = trusted
    found["true gap 5.1, limit 5: confirm passes"] = confirmed
    lead = lead_for(7.0)
    signs = estimates[7.0].gap().signs
    erm, equal, blind = test.estimate(lead), test.estimate(lead), test.estimate(0)
    found["same true gap as ERM: confirmed as smaller"] = claims.smaller_than(
        equal, [equal.gap()], erm.gap(), signs
    ).holds
    found["true gap 0 against ERM's 7: confirmed as smaller"] = claims.smaller_than(
        blind, [blind.gap()], erm.gap(), signs
    ).holds

    found["true gap 1, limit 5: confirm passes"] = confirms(dev, test, lead_for(1.0))[1]
    larger = World(world.speakers * (1 if world.few else 5), 5 * world.utterances)
    found["the same, with five times the test data"] = confirms(
        dev, Sample(larger, random, dev.effects if world.few else None), lead_for(1.0)
    )[1]

    if world.few:
        uncentred = Sample(world, random, random.normal(0, SPEAKER_DEVIATION, (2, world.speakers)))
        p_value = uncentred.estimate(0).noise_floor().p_value
        found["noise floor: p < 0.05 when only speakers differ"] = p_value < 0.05
    else:
        found["noise floor: p < 0.05 when only speakers differ"] = found["noise floor: p < 0.05 for a blind model"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--other-claims", action="store_true", help="costs, recall gaps and other measures")
    parser.add_argument("--loopholes", action="store_true", help="the command itself, on corpora that could fool it")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rates = {}
    with ProcessPoolExecutor() as pool:
        for case in loopholes.CASES if arguments.loopholes else ():
            passed = pool.map(loopholes.passes, [case] * arguments.runs, range(arguments.runs), chunksize=10)
            rates.setdefault("confirm passes", {})[case] = 100 * float(np.mean(list(passed)))
        for name, world in () if arguments.loopholes else WORLDS.items():
            simulate = other_claims if arguments.other_claims else one_run
            runs = list(pool.map(simulate, [world] * arguments.runs, range(arguments.runs), chunksize=10))
            rates[name] = {key: 100 * float(np.mean([run[key] for run in runs])) for key in runs[0]}
    if arguments.json:
        print(json.dumps({"runs": arguments.runs, "per_cent": rates}, indent=1))
    else:
        rows = [[key, *(found[key] for found in rates.values())] for key in next(iter(rates.values()))]
        print(Table([f"Per cent of {arguments.runs} runs", *rates], rows).markdown())


if __name__ == "__main__":
    main()
