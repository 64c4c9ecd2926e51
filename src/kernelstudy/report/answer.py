"""A run's answer in sentences: who is faster, by how much, and why."""

import math
from collections.abc import Iterator

from kernelstudy.report.document import Claim
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.tables.headline import BEST, COPY, FASTEST, Headline, Standing, headlines
from kernelstudy.report.tables.losses import failures
from kernelstudy.report.tables.whole_step import step_claims
from kernelstudy.report.wording import (
    clipped,
    counted,
    in_cases,
    interval_text,
    quoted,
    ratio_text,
    significant,
)

_TIMES = {"native": "Kernel time: ", "e2e": "Whole call: "}
_CAUSE_CHARACTERS = 200


def claims(results: Results, limit: int = 6) -> list[Claim]:
    """The answer's sentences: the first `limit` results in the study's order, and any failures."""
    failed = {name for history in results.histories for name in history.faults()}
    found = [
        headline
        for _, headline in headlines(results)
        if headline.standing.subject != BEST
        if not (failed and all(r.comparison.verdict == "failed" for r in headline.standing.rows))
    ]
    shown = found if len(found) <= limit + 1 else found[:limit]
    made = [_claim(results, headline) for headline in shown]
    if rest := found[len(shown) :]:
        verdicts = Standing("", "", [row for one in rest for row in one.standing.rows]).verdicts
        made.append(
            Claim(f"{len(rest)} more results are in the tables.", f"Their cases: {verdicts}.")
        )
    if failed:
        made.insert(0 if failed & set(results.subjects) else len(made), _failure(results))
    return [*made, *_without_baseline(results, found), *step_claims(results)]


def verdict_sentence(standing: Standing, margin: float) -> str:
    """A sentence such as "'a' is 1.2 times faster than 'b'", without a full stop.

    Names are quoted, since a variant may be named with an ordinary word, such as `on`.
    """
    who, rival, mean = f"'{standing.subject}'", _rival(standing), standing.mean
    if not standing.against:
        return f"{who} was timed alone"
    if mean is None:
        return f"{who} has no ratio to {rival}"
    verdicts = {row.comparison.verdict for row in standing.rows if row.comparison.ratio}
    average = "on average " if len(standing.ratios) > 1 else ""
    word, factor = ("faster", 1 / mean) if mean < 1 else ("slower", mean)
    # The mean has no interval, so say "faster" or "slower" only if some case has that verdict.
    if factor > 1 + margin and word in verdicts:
        return f"{who} is {average}{significant(factor)} times {word} than {rival}"
    if verdicts == {"same"}:
        return f"{who} is as fast as {rival}, to within {100 * margin:g}%"
    if verdicts & {"faster", "slower"}:
        return f"{who} takes {average}{significant(mean)} times as long as {rival}"
    return f"{who} is not shown to be faster or slower than {rival}"


def _rival(standing: Standing) -> str:
    if standing.against not in (FASTEST, COPY):
        return f"'{standing.against}'"
    first, *others = {row.comparison.denominator for row in standing.rows}
    return standing.against if others or standing.against == COPY else f"{FASTEST}, '{first}'"


def _claim(results: Results, headline: Headline) -> Claim:
    standing = headline.standing
    verdict = verdict_sentence(standing, results.plan.protocol.margin)
    details = list(_details(results, standing))
    if headline.to_copy:
        details.append(f"It takes {significant(headline.to_copy)} times as long as a plain copy.")
    if 0 < len(standing.ratios) < len(standing.rows):
        verdict += f", in the {len(standing.ratios)} of {len(standing.rows)} cases with a ratio"
    text = f"{_TIMES.get(standing.boundary, '')}{verdict}."
    is_loss = (standing.mean or 0) > 1 + results.plan.protocol.margin
    return Claim(text, " ".join(details), _why(results, standing), is_loss)


def _details(results: Results, standing: Standing) -> Iterator[str]:
    rows = standing.rows
    if len(rows) == 1 and rows[0].comparison.ratio:
        interval = interval_text(rows[0].comparison)
        interval = interval and f"; 95% interval {interval}"
        yield f"Time ratio {ratio_text(rows[0].comparison)}{interval}."
        return
    mean = f"Mean time ratio {significant(standing.mean)}; " if standing.mean else ""
    yield f"{mean}{counted(len(rows), 'case')}: {standing.verdicts}."
    if lost := [row for row in rows if row.comparison.verdict == "slower"]:
        worst = max(lost, key=lambda row: row.comparison.ratio or 0)
        yield f"The worst is {ratio_text(worst.comparison)}, at {results.label(worst.case)}."


def _why(results: Results, standing: Standing) -> str:
    """The cause of the difference in a typical case, or "" if none is known.

    The typical case is the one whose ratio is nearest to the mean ratio, and on the same side of 1.
    """
    log_mean = math.log(standing.mean or 1)
    logs = ((math.log(r.comparison.ratio or 1), r) for r in standing.rows if r.comparison.why)
    if not (found := [(abs(log - log_mean), row) for log, row in logs if log * log_mean > 0]):
        return ""
    _, row = min(found, key=lambda item: item[0])
    return row.comparison.why + in_cases([results.label(row.case)], len(standing.rows))


def _failure(results: Results) -> Claim:
    remarks = failures(results)
    variants = list(grouped(remarks, lambda remark: remark.variant))
    cases, total, first = {remark.case for remark in remarks}, len(results.cases), remarks[0]
    where = f" in {len(cases)} of {total} cases" if total > 1 else ""
    whose = f"'{first.variant}': " if len(variants) > 1 else ""
    cause = whose + clipped(first.text, _CAUSE_CHARACTERS) + in_cases([first.case], total)
    return Claim(f"{quoted(variants)} failed{where}.", why=cause, is_loss=True)


def _without_baseline(results: Results, found: list[Headline]) -> Iterator[Claim]:
    """Say in how many cases no baseline ran, since the other sentences leave those cases out."""
    if any(headline.standing.against == FASTEST for headline in found):
        bare = [c for c, s in results.cases if not s.times_us.keys() & set(results.peers(c))]
        for boundary, cases in grouped(bare, lambda case: case.boundary).items():
            yield Claim(f"{_TIMES[boundary]}no baseline ran in {counted(len(cases), 'case')}.")
