"""Check one case's variants, untimed: whole outputs, hard inputs, fences and strides."""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from kernelstudy.base.files import write_bytes
from kernelstudy.base.hashing import array_hash
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine import excerpts
from kernelstudy.engine.bench import Bench, fault_of
from kernelstudy.engine.strides import check_strides
from kernelstudy.method.copying import judge_copy
from kernelstudy.model.dtypes import DTYPES, Array, bits
from kernelstudy.model.records import TIMED, Fault, Outcome, Reference
from kernelstudy.operators.definition import Rows
from kernelstudy.operators.hard import hard_rows
from kernelstudy.operators.oracle import Oracle, expect
from kernelstudy.store.folder import OUTPUTS, RunFolder
from kernelstudy.variants.definition import Bind, Misbehaviour, Sampler
from kernelstudy.variants.functions import CallSampler


def check_case(bench: Bench) -> tuple[Buffers, dict[str, Sampler]]:
    """Returns what the pilot goes on to time."""
    case, seed = bench.case, bench.request.study.protocol.seed
    buffers = bench.buffers()
    bench.fill(buffers, seed)
    binds = {o.variant: bind for o in bench.live() if (bind := bench.load(o))}
    sizes = map(math.prod, bench.op.input_shapes(case.shape))
    bench.record.inputs = _hashes([buffers.read(i, range(size)) for i, size in enumerate(sizes)])
    bench.record.kept_inputs = excerpts.keep_inputs(case, buffers.read, bench.arrays)
    oracle = Oracle(bench.op, case.shape, case.dtype, bench.inputs.reader(seed))
    if bench.op.own:
        _keep_reference(bench, oracle)

    samplers, outputs = {}, []
    for outcome in bench.live():
        with bench.attend(outcome, slow=bench.variant(outcome).kind != "cpp"):  # it may compile
            sampler = samplers[outcome.variant] = binds[outcome.variant](buffers)
            outcome.guarded = sampler.guarded
            outputs += [(outcome, output) for output in _outputs(bench, outcome, sampler, buffers)]
    for (outcome, output), digest in zip(outputs, judge_whole(bench, oracle, outputs), strict=True):
        if not outcome.output:
            keep_output(bench, outcome, output, digest)
    check_identical(bench, {o.variant: out for o, out in outputs}, 0, TIMED)
    del outputs

    for hard in bench.op.hard:
        for rows in hard_rows(oracle, hard):
            _check_hard(bench, buffers, samplers, hard.name, rows)
            _write_rows(bench, buffers, oracle.rows(rows.index))
    for fence in ("end", "start") if bench.device.fenced and not bench.request.stand_in else ():
        _check_fence(bench, binds, oracle, fence)
    for outcome in bench.live():
        check_strides(bench, outcome)
    return buffers, samplers


def _outputs(bench: Bench, outcome: Outcome, sampler: Sampler, buffers: Buffers) -> list[Array]:
    """Of a call into guarded buffers and, if timed calls allocate instead, of one of those."""
    steps: list[Callable[[], object]] = [sampler.call]
    if sampler.guarded and bench.case.boundary == "e2e":
        steps.append(partial(sampler.sample, 1))
    outputs = []
    for step in steps:
        buffers.poison()
        step()
        outputs.append(sampler.output(bench.whole_output))
        if isinstance(sampler, CallSampler) and (fault := sampler.arrays.changed_input()):
            raise Misbehaviour(fault)
        bench.release(outcome, sampler, buffers, TIMED)
        if not outcome.live:  # without guards, its stray write would damage the heap
            break
    return outputs


def _hashes(arrays: list[Array]) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(array_hash, arrays))


def judge_whole(bench: Bench, oracle: Oracle, outputs: list[tuple[Outcome, Array]]) -> list[str]:
    """Hold whole outputs against the oracle, each distinct one once. Returns their hashes."""
    case, digests = bench.case, _hashes([output for _, output in outputs])
    # An outcome's own hash is that of an output which has passed already.
    new = [(o, out, d) for (o, out), d in zip(outputs, digests, strict=True) if d != o.output]
    computed = {d: out for o, out, d in new if not bench.variant(o).is_copy(case)}
    findings = dict(zip(computed, oracle.verify(list(computed.values())), strict=True))
    for outcome, output, digest in new:
        if bench.variant(outcome).is_copy(case):
            span = bench.whole_output
            finding = judge_copy(bench.op, case.shape, case.dtype, oracle.read, span, output)
        else:
            finding = findings[digest]
        bench.judge(outcome, finding)
    return digests


def keep_output(bench: Bench, outcome: Outcome, output: Array, digest: str) -> None:
    outcome.output = digest
    spans = excerpts.output_spans(bench.case)
    outcome.kept = excerpts.keep(lambda span: output[span.start : span.stop], spans, bench.arrays)
    _keep_whole(bench, output, digest)


def _keep_reference(bench: Bench, oracle: Oracle) -> None:
    expected, spans = expect(bench.op, oracle.rows(range(1))), excerpts.output_spans(bench.case)
    whole = np.stack([expected.exact, expected.bound])
    exact = excerpts.keep(lambda span: expected.part(span).exact, spans, bench.arrays)
    bounds = excerpts.keep(lambda span: expected.part(span).bound, spans, bench.arrays)
    bench.record.reference = Reference(array_hash(whole), exact, bounds)
    _keep_whole(bench, whole, bench.record.reference.whole)


def _keep_whole(bench: Bench, output: Array, digest: str) -> None:
    folder = RunFolder(Path(bench.request.run))
    if bench.request.phase in ("pilot", "reported") and not folder.output_file(digest).exists():
        used = sum(file.stat().st_size for file in (folder.path / OUTPUTS).glob("*.bin"))
        if used + output.nbytes <= bench.request.study.protocol.keep_mb << 20:
            write_bytes(folder.output_file(digest), output.tobytes())


def check_identical(
    bench: Bench, outputs: Mapping[str, Array], start: int, input_class: str
) -> None:
    """Within each group, a right variant that differs from the first right one fails."""
    for group in bench.request.study.identical:
        live = {outcome.variant: outcome for outcome in bench.live()}
        members = [name for name in group if name in live and name in outputs]
        for name in members[1:]:
            first, other = outputs[members[0]], outputs[name]
            if (differs := bits(first) != bits(other)).any():
                at, shape = int(differs.argmax()), bench.op.output_shape(bench.case.shape)
                index = tuple(map(int, np.unravel_index(start + at, shape)))
                values = repr(float(other[at])), repr(float(first[at]))
                message = f"is not bit-for-bit identical to {members[0]}"
                bench.wrong(live[name], Fault("differs", message, input_class, index, *values))


def _write_rows(bench: Bench, buffers: Buffers, rows: Rows) -> None:
    for index, values in enumerate(rows.inputs):
        span = bench.op.input_span(rows.shape, index, rows.index)
        buffers.write(index, span.start, values.reshape(-1).astype(DTYPES[rows.dtype]))


def _check_hard(
    bench: Bench, buffers: Buffers, samplers: Mapping[str, Sampler], name: str, rows: Rows
) -> None:
    _write_rows(bench, buffers, rows)
    expected, outputs = expect(bench.op, rows), {}
    for outcome in bench.live():
        variant, sampler = bench.variant(outcome), samplers[outcome.variant]
        if variant.is_copy(bench.case):
            continue
        with bench.attend(outcome, name):
            buffers.poison()
            try:
                sampler.call()
            except Exception as error:
                if not variant.tolerates(name):
                    raise
                bench.wrong(outcome, fault_of(error, bench.case, name))
                bench.inspect(outcome, buffers, name)
                continue
            output = sampler.output(bench.op.output_span(rows.shape, rows.index))
            bench.release(outcome, sampler, buffers, name)
            bench.judge(outcome, finding := expected.judge(output), name)
            if finding.ok:
                outputs[outcome.variant] = output
    check_identical(bench, outputs, expected.start, name)


def _check_fence(bench: Bench, binds: Mapping[str, Bind], oracle: Oracle, fence: str) -> None:
    """With an unreadable page at one end of every buffer, even an unused stray read is a crash."""
    fenced = [o for o in bench.live() if bench.variant(o).kind in ("cpp", "python")]
    if not fenced:
        return
    buffers, outputs = bench.buffers(fence=fence), []
    bench.fill(buffers, bench.request.study.protocol.seed)
    for outcome in fenced:
        doing = f"running on buffers whose {fence} touches an unreadable page"
        with bench.attend(outcome, doing=doing):
            sampler = binds[outcome.variant](buffers)
            buffers.poison()
            sampler.call()
            outputs.append((outcome, sampler.output(bench.whole_output)))
            bench.release(outcome, sampler, buffers, TIMED)
    judge_whole(bench, oracle, outputs)
