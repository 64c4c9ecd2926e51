"""Where a run's figures come from: the method, the provenance, the captured code and the audit."""

from collections.abc import Iterator, Sequence

from kernelstudy.audit.result import Audit
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import read_bytes
from kernelstudy.method.looks import looks_of
from kernelstudy.report import scenarios
from kernelstudy.report.document import Block, Bullets, Listing, names, prose, table
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.wording import counted, extent_text, percent, rounds_text
from kernelstudy.store.folder import CODE, SOURCES, STUDY_FILE

_CODE_BYTES, _LISTING_BYTES, _READ_BYTES = 64_000, 8_000, 4 << 20
_BOUNDARIES = {
    "native": "native is the kernel alone, on preallocated buffers.",
    "e2e": "e2e is the call as a user makes it, with dispatch, allocation and synchronization.",
}
_DEPTHS = {
    "full": "every whole output was checked again",
    "rows": "the stored rows of each output were checked again",
    "samples": "the statistics follow from the samples, and there are no outputs to check",
}


def method(results: Results) -> list[Block]:
    """The section "Method": how this run was timed. What is true of every run is in the manual."""
    plan = results.plan
    boundaries = dict.fromkeys(case.boundary for case in plan.cases)
    widths = dict.fromkeys(str(case.shape[-1]) for case in plan.cases if case.op == "rope")
    items = [
        _protocol(results),
        *(_BOUNDARIES[boundary] for boundary in boundaries if boundary in _BOUNDARIES),
        f"A change within the margin of {percent(plan.protocol.margin)} counts as the same. A mean "
        "of ratios is geometric. kernelstudy's manual has the whole method, in docs/method.md.",
        *_looks(results),
        *scenarios.that_ran(results.pilots),
        *scenarios.refusals(results.pilots),
        *_lone_calls(results),
    ]
    if widths:
        items.append(f"rope raises an odd width by 1. It used: {', '.join(widths)}.")
    return [Bullets(items)]


def _protocol(results: Results) -> str:
    plan, protocol = results.plan, results.plan.protocol
    if plan.timed_by:
        return f"A round is one process, repetition or round of {plan.timed_by}. None is paired."
    if results.imported:
        return "The samples were timed elsewhere. Intervals assume independent rounds."
    fresh = "on new copies of the arguments" if results.live else "in new processes"
    if results.run.provenance.one_worker:
        fresh = "in the judge's one worker"
    return (
        f"The run had {rounds_text(plan)}, each {fresh}, with {protocol.cache} caches. In a round, "
        f"a case is timed in {_blocks(results)}. A block times every variant, in a balanced random "
        f"order (seed {protocol.seed}), for {counted(protocol.samples, 'sample')} of about "
        f"{protocol.sample_ms:g} ms."
    )


def _blocks(results: Results) -> str:
    records = [record for history in results.histories for record in history.rounds]
    samples = (len(outcome.times_us) for record in records for outcome in record.outcomes)
    timed = extent_text(count // results.plan.protocol.samples for count in samples if count)
    planned = extent_text(record.blocks for record in records)
    if timed in ("", planned):
        return f"{planned} blocks"
    return f"{timed} blocks: the planned {planned}, rounded up so that the order is balanced"


def _looks(results: Results) -> Iterator[str]:
    if looks := looks_of(results.plan):
        decided = "had a verdict" if results.plan.stopping == "auto" else "was faster or the same"
        yield (
            f"Each case was examined after {', '.join(map(str, looks))} rounds. It stopped once "
            f"every comparison {decided}, not counting the copy. The intervals allow for that."
        )


def _lone_calls(results: Results) -> Iterator[str]:
    outcomes = (outcome for pilot in results.pilots.values() for outcome in pilot.outcomes)
    if counts := [o.lone_calls for o in outcomes if o.live and o.lone_calls]:
        calls = counted(min(counts), "single call")
        yield f"In each case, at least {calls} of each of your variants passed the checks."


def provenance(results: Results, repeats: Sequence[str]) -> list[Block]:
    stored = results.run.provenance
    identity, git, machine = stored.identity, stored.git, stored.identity.machine
    rounds = [record.conditions for shard in results.run.records for record in shard[1:]]
    states = [r.gpu for history in results.histories for r in history.rounds if r.gpu]
    dirty = ", with uncommitted changes" if git and git.dirty else ""
    facts = {
        "run": f"{stored.run}, {stored.origin} {stored.created}",
        "repeats": f"this is number {stored.repeat}; the others are {', '.join(repeats)}"
        if repeats
        else "none when this report was rendered",
        "commit": git.commit + dirty if git else "none recorded",
        "CPU": machine.cpu
        and f"{machine.cpu}; {counted(machine.cores, 'usable core')}; {machine.memory_gib} GiB; "
        f"{' '.join((machine.system, machine.architecture, *machine.features))}",
        "GPU": f"{machine.gpu}; driver {machine.driver}" if machine.driver else machine.gpu,
        "versions": "; ".join(f"{name} {version}" for name, version in identity.versions.items()),
        "environment": " ".join(f"{name}={value}" for name, value in identity.environment.items()),
        "measuring code": identity.measuring_code[:12],
        "load": extent_text(c.load for c in rounds),
        "cores busy with other work": extent_text(round(c.others_busy, 2) for c in rounds),
        "stolen time (%)": extent_text(round(100 * c.steal, 2) for c in rounds),
        "CPU clock (MHz)": extent_text(c.cpu_mhz for c in rounds if c.cpu_mhz),
        "GPU clock (MHz)": extent_text(state.sm_mhz for state in states if state.sm_mhz),
        "GPU throttling": "" if all(s.tells_throttling for s in states) else "it does not tell",
        "GPU temperature (°C)": extent_text(state.celsius for state in states if state.celsius),
    }
    rows = ([name, text] for name, text in facts.items() if text)
    return [*table("The run and its machine", [*names("what"), *prose("as recorded")], rows)]


def captured_code(results: Results) -> list[Block]:
    """Excerpts of the sources and generated code, up to about 64 kB. The run holds them all."""
    files = results.run.provenance.files
    listings: list[Block] = []
    left, seen = _CODE_BYTES, set()
    for name, title in _code_files(results):
        if left > 0 and name in files and files[name] not in seen:
            seen.add(files[name])
            if text := _excerpt(results, name):
                listings.append(Listing(text, title))
                left -= len(text)
    frozen, generated = (sum(n.startswith(f"{top}/") for n in files) for top in (SOURCES, CODE))
    return [
        f"The run holds {counted(frozen, 'frozen file')} under {SOURCES}/, and "
        f"{counted(generated, 'file')} of generated code and disassembly under {CODE}/. "
        "Its provenance.json names those of each case and variant, with their build commands.",
        *listings,
    ]


def _code_files(results: Results) -> Iterator[tuple[str, str]]:
    yield f"{SOURCES}/{STUDY_FILE}", STUDY_FILE
    for op, (case, *_) in grouped(results.plan.cases, lambda case: case.op).items():
        for variant in results.plan.variants:
            name = f"{SOURCES}/{variant.source.get(op, '').rpartition(':')[0]}"
            yield name, name
        for variant_name, build in results.run.provenance.builds.get(case.id, {}).items():
            for name in build.code:
                yield name, f"{variant_name} at {results.label(case)}: {name}"


def _excerpt(results: Results, name: str) -> str:
    try:
        data = read_bytes(results.run.folder.path / name, _READ_BYTES)
    except EvidenceError:  # too large to show
        return ""
    if b"\0" in data:
        return ""
    text = data[:_LISTING_BYTES].decode(errors="replace")
    return text if len(data) <= _LISTING_BYTES else f"{text}\n[the run holds the rest]"


def checking(results: Results, audit: Audit) -> list[Block]:
    place, digest = f"{results.plan.name}/{audit.run}", f"--digest {audit.digest[:16]}"
    commands = [f"kernelstudy audit provenance/{place} --report reports/{place} {digest}"]
    purpose, clone = "check this report", ""
    if results.run.provenance.origin == "measured":
        commands.append(f"kernelstudy reproduce provenance/{place}")
        purpose += " and to measure again"
    if audit.depth == "full":
        clone = " A copy without outputs/, such as a clone, is audited at depth 'rows'."
    return [
        f"The audit passed where this report was made, at depth '{audit.depth}': "
        f"{_DEPTHS[audit.depth]}.{clone}",
        Bullets(audit.checked),
        f"Digest: {audit.digest}",
        "Hashes reveal damage and inconsistent edits, but not a run that was forged as a whole. To "
        f"{purpose}:",
        Listing("\n".join(commands)),
    ]
