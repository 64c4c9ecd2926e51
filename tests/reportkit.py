"""Runs with invented times, held in memory, so that a test knows what a report must say."""

import random
from dataclasses import replace
from pathlib import Path

from kernelstudy.audit.result import Audit, Audited
from kernelstudy.base.files import FORMAT
from kernelstudy.base.git import GitState
from kernelstudy.importing.importer import import_run
from kernelstudy.model.provenance import Identity, Provenance
from kernelstudy.model.records import CaseRecord, Conditions, Machine, Outcome, Record
from kernelstudy.model.study import TWIN, Protocol, Study, Variant, case_of
from kernelstudy.problems import OPERATORS
from kernelstudy.report.formats.markdown import document_markdown
from kernelstudy.report.render import Manifest, document_of
from kernelstudy.report.results import Results
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.run import Run, summarize

MACHINE = Machine("Test CPU", "x86_64", "Linux", 4, 16, ("avx2",))
QUIET = Conditions(load=1.0, others_busy=0.0, steal=0.0)
BASELINES = ("inductor", "torch", "mlx", "copy")
RUN = "0123456789ab"


def case(shape=(17, 65), op="rmsnorm", dtype="float32", boundary="native", threads=1, **more):
    return case_of(OPERATORS[op].problem(shape, dtype), boundary, threads, **more)


def variant(name, **more):
    ops = ("rmsnorm", "softmax", "rope", "swiglu")
    if name in BASELINES:
        return Variant(name, "baseline", dict.fromkeys(ops, name), **more)
    return Variant(name, "cpp", dict.fromkeys(ops, f"variants/{name}/kernel.cpp:entry"), **more)


def invent(times, compare, *, rounds=10, scatter=0.001, edit=None, variants=(), **options):
    """`times` maps each case to each variant's time in µs, or to fields of an untimed Outcome.

    `edit(case, record)` changes each CaseRecord. Other options are fields of the study, or of its
    provenance, or the `conditions` or `sources`.
    """
    names = [name for name in next(iter(times.values())) if name != TWIN]
    given = {v.name: v for v in variants}
    plan = Study(
        name="invented",
        question=options.pop("question", "Is it faster?"),
        device="cpu",
        cases=tuple(times),
        variants=tuple(given.get(name) or variant(name) for name in names),
        compare=tuple(tuple(pair.split("/")) for pair in compare.split()),
        protocol=Protocol(rounds=rounds, blocks=options.pop("blocks", 4), shard_cases=len(times)),
        quick=options.pop("quick", False),
    )
    noise, conditions = random.Random(1), options.pop("conditions", QUIET)
    sources = {f"variants/{name}/kernel.cpp": "same" for name in names} | options.pop("sources", {})

    def outcome(name, time_us, timed_case):
        if isinstance(time_us, dict):
            return Outcome(name, **time_us)
        level_us = time_us * noise.lognormvariate(0, scatter * (name != names[0] and name != TWIN))
        samples = [level_us * noise.lognormvariate(0, 1e-3) for _ in range(plan.protocol.blocks)]
        errors, threads = {"timed": 0.05, "large": 0.2}, timed_case.threads
        used = {"threads": threads, "threads_used": threads, "busy_cores": float(threads)}
        return Outcome(name, errors=errors, guarded=True, times_us=samples, **used)

    def case_record(timed_case, times_us):
        original = next(name for name, time in times_us.items() if not isinstance(time, dict))
        outcomes = [
            outcome(*i, timed_case) for i in ({TWIN: times_us[original]} | times_us).items()
        ]
        made = CaseRecord(timed_case.id, outcomes, plan.protocol.blocks, original)
        if edit:
            edit(timed_case, made)
        return made

    blank = Record(FORMAT, RUN, "reported", 0, 0, "", 1.0, MACHINE, {}, conditions, [], {})
    records = [
        replace(blank, cases=[case_record(*item) for item in times.items()])
        for _ in range(rounds + 1)
    ]
    identity = Identity(plan, sources, "c0de" * 16, {"python": "3.12.0"}, MACHINE, {}, "mark")
    created, git = "2030-01-02T03:04:05+00:00", GitState("c0ffee" * 6, dirty=True)
    provenance = Provenance(FORMAT, RUN, 1, created, identity, git, digest="d1" * 32)
    run = Run(RunFolder(Path("no-such-folder", RUN)), replace(provenance, **options), [records])
    audit = Audit(FORMAT, RUN, provenance.digest, "full", ("nothing was checked",), ())
    return Audited(run, summarize(run), audit)


def many_cases(count, blocks=4):
    """Two subjects, three peers and the copy, at sizes from tiny to large, with some losses."""
    draw, times = random.Random(2), {}
    for index in range(count):
        size, rest = divmod(index, 8)
        shape = 3 + 7 * size**2 % 4000, 66 + 2 * size
        one = case(
            shape, ("rmsnorm", "softmax", "rope", "swiglu")[rest % 4], threads=4 ** (rest // 4)
        )
        copy_us = 0.05 + shape[0] * shape[1] / 5000
        factors = {"on": 1.3, "off": 3, "inductor": 1.9, "torch": 4, "mlx": 6}
        times[one] = {n: copy_us * f * draw.uniform(0.75, 1.4) for n, f in factors.items()}
        times[one]["copy"] = copy_us
    compare = "on/off on/inductor on/mlx on/torch on/copy"
    return invent(times, compare, scatter=0.008, blocks=blocks)


def results_of(audited):
    return Results(audited.run, audited.summary)


def document(audited):
    return document_of(results_of(audited), Manifest(FORMAT, audited.audit, (), {}))


def markdown(audited):
    return document_markdown(document(audited))


def section(audited, title):
    return markdown(audited).partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def imported(out, ratios, name="theirs", rounds=6):
    """A run on disk, which audits. `ratios` gives new/old for each case."""
    rows = [
        f'"{label}",{round},{side},{time_us * (1 + round * ratio / 1000 * (side == "new"))}'
        for label, ratio in ratios.items()
        for round in range(rounds)
        for side, time_us in (("new", 10 * ratio), ("old", 10))
    ]
    out.mkdir(parents=True, exist_ok=True)
    (out / "samples.csv").write_text("\n".join(["case,round,variant,time_us", *rows]), "utf-8")
    return import_run([out / "samples.csv"], ["new/old"], out, name)
