"""Which form of each operator a baseline was timed in, and what the others took."""

from kernelstudy.report.document import Table, names, prose, table
from kernelstudy.report.results import Results


def forms_table(results: Results) -> list[Table]:
    rows = [
        [results.label(case), variant, build.form, _others(build.form, build.forms_us)]
        for case in results.plan.cases
        for variant, build in results.run.provenance.builds.get(case.id, {}).items()
        if build.forms_us
    ]
    columns = [*names("case", "variant", "form"), *prose("other forms' times, relative to it")]
    note = "The pilot timed each form that compiled, and kept the fastest for the reported rounds."
    return table("Forms of the baselines", columns, rows, note)


def _others(kept: str, times_us: dict[str, float]) -> str:
    others = (form for form in times_us if form != kept)
    return ", ".join(f"{form} {times_us[form] / times_us[kept]:.2f}" for form in others)
