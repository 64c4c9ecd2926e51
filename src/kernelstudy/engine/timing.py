"""One case of a round: balanced blocks of short samples, with what they wrote checked.

Before each visit's timed calls, a seeded row of the inputs gets new values, and afterwards that
row of the output is read. The last block has new inputs throughout, and its whole output is read.
"""

import gc
from dataclasses import dataclass, replace
from functools import partial

from kernelstudy.base.hashing import array_hash
from kernelstudy.devices.definition import Buffers
from kernelstudy.engine import excerpts
from kernelstudy.engine.bench import Bench
from kernelstudy.engine.checking import check_identical, judge_whole, keep_output
from kernelstudy.method import schedule, seeded
from kernelstudy.method.copying import judge_copy
from kernelstudy.model.dtypes import Array
from kernelstudy.model.records import TIMED, Build, Outcome
from kernelstudy.model.study import TWIN
from kernelstudy.operators.oracle import Oracle, ReadInput, expect
from kernelstudy.variants.definition import Sampler

_LONE_CALLS, _OWN_PROBES = 2, 3


def per_call(sample_us: float, calls: int) -> float:
    """To six digits, which is finer than any timer here, and keeps a run small."""
    return max(float(f"{sample_us / calls:.6g}"), 1e-6)


@dataclass(frozen=True)
class Probe:
    """Some rows that timed calls wrote, and how to make their inputs again."""

    outcome: Outcome
    rows: range
    read: ReadInput
    output: Array


class TimedCase:
    def __init__(self, bench: Bench, key: str) -> None:
        self.bench, self.key, self.case = bench, key, bench.case
        self.buffers: Buffers = bench.buffers(key)
        self.samplers: dict[str, Sampler] = {}
        self.long: set[str] = set()
        self.changes = 0
        self.seen: set[tuple[str, int, str]] = set()
        self.probes: list[Probe] = []
        self.whole: list[tuple[Outcome, Array]] = []
        self.probe_rows = len(excerpts.edge_rows(self.case)[0])
        self.row_count = bench.op.row_count(self.case.shape)

    def warm_up(self, outcome: Outcome) -> None:
        bench, bind = self.bench, self.bench.load(outcome)
        assert bind, "only the pilot lets a variant decline a case"
        if schedule.is_long(outcome.times_us[-1]):
            self.long.add(outcome.variant)
        outcome.times_us = []
        with bench.attend(outcome, slow=bench.variant(outcome).kind != "cpp"):  # it may compile
            sampler = self.samplers[outcome.variant] = bind(self.buffers)
            usage = bench.threads.usage(partial(sampler.sample, outcome.calls))
            if outcome.variant not in self.long:  # by now its threads exist
                bench.threads.pin(True)
                usage = bench.threads.usage(partial(sampler.sample, outcome.calls))
            if not bench.variant(outcome).command:  # whose threads are in another process
                outcome.threads_used, outcome.busy_cores = usage
            outcome.guarded = sampler.guarded
            bench.inspect(outcome, self.buffers)

    def visit(self, outcome: Outcome, block: int, last: bool) -> None:
        bench, sampler = self.bench, self.samplers[outcome.variant]
        rows, read = self._new_rows(outcome, block)
        with bench.attend(outcome, timed=True):
            if outcome.variant not in self.long:
                sampler.sample(1)
            if last:
                self.buffers.poison()
            else:
                self._change(rows, read)
            for _ in range(bench.request.study.protocol.samples):
                outcome.times_us.append(per_call(sampler.sample(outcome.calls), outcome.calls))
            if last:
                self._read_last(outcome, sampler)
                bench.release(outcome, sampler, self.buffers, TIMED)
            else:
                self._read_rows(outcome, sampler, rows, read)
                bench.inspect(outcome, self.buffers)

    def call_singly(self, outcome: Outcome) -> None:
        """Untimed. One call that works would cover for all in its sample that do not."""
        sampler = self.samplers[outcome.variant]
        with self.bench.attend(outcome):
            for call in range(_LONE_CALLS if outcome.calls > 1 else 0):
                rows, read = self._new_rows(outcome, f"lone{call}")
                self._change(rows, read)
                sampler.sample(1)
                self._read_rows(outcome, sampler, rows, read)
                self.bench.inspect(outcome, self.buffers)

    def _new_rows(self, outcome: Outcome, step: object) -> tuple[range, ReadInput]:
        key = f"{self.key}/{step}/{outcome.variant}"
        start = seeded.draw(self.row_count - self.probe_rows + 1, key)
        self.changes += 1
        if self.bench.op.own:  # a probe is a whole reference, so the same few take turns
            key = f"{self.bench.request.study.protocol.seed}/{self.changes % _OWN_PROBES}"
        return range(start, start + self.probe_rows), self.bench.inputs.probe_reader(key)

    def _change(self, rows: range, read: ReadInput) -> None:
        for index, operand in enumerate(self.bench.op.operands):
            if not operand.shared:
                span = self.bench.op.input_span(self.case.shape, index, rows)
                self.buffers.write(index, span.start, read(index, span))

    def _read_rows(self, outcome: Outcome, sampler: Sampler, rows: range, read: ReadInput) -> None:
        op, case = self.bench.op, self.case
        output = sampler.output(span := op.output_span(case.shape, rows))
        if self.bench.variant(outcome).is_copy(case):  # its sources are not only this row's
            finding = judge_copy(op, case.shape, case.dtype, self.buffers.read, span, output)
            self.bench.judge(outcome, finding)
        elif not op.own or self._is_new(outcome, output):
            self.probes.append(Probe(outcome, rows, read, output))

    def _is_new(self, outcome: Outcome, output: Array) -> bool:
        """Whole outputs are not all held: a variant's answer to one probe is judged once."""
        known = len(self.seen)
        self.seen.add((outcome.variant, self.changes % _OWN_PROBES, array_hash(output)))
        return len(self.seen) > known

    def _read_last(self, outcome: Outcome, sampler: Sampler) -> None:
        bench = self.bench
        if bench.op.own or len(bench.whole_output) <= excerpts.WHOLE_OUTPUT_ELEMENTS:
            self.whole.append((outcome, sampler.output(bench.whole_output)))
            return
        planned = bench.inputs.reader(bench.request.study.protocol.seed)
        for rows in excerpts.edge_rows(self.case):
            self._read_rows(outcome, sampler, rows, planned)
        outcome.output = ""
        outcome.kept = excerpts.keep(sampler.output, excerpts.output_spans(self.case), bench.arrays)

    def judge_probes(self, probes: list[Probe], inputs: ReadInput) -> Oracle:
        """`inputs` are those that the buffers were filled with when the probes were taken."""
        op = self.bench.op
        oracle = Oracle(op, self.case.shape, self.case.dtype, inputs)
        for probe in probes:
            expected = expect(op, oracle.rows(probe.rows, probe.read))
            self.bench.judge(probe.outcome, expected.judge(probe.output))
        return oracle

    def judge_last(self, inputs: ReadInput) -> None:
        bench, oracle = self.bench, self.judge_probes(self.probes, inputs)
        digests = judge_whole(bench, oracle, self.whole)
        for (outcome, output), digest in zip(self.whole, digests, strict=True):
            keep_output(bench, outcome, output, digest)
        check_identical(bench, {o.variant: output for o, output in self.whole}, 0, TIMED)


def time_case(bench: Bench) -> None:
    record, request = bench.record, bench.request
    record.twin_of = schedule.twin_of(
        request.study, request.phase, [o.variant for o in bench.live()]
    )
    if original := record.outcome(record.twin_of):
        record.outcomes.append(replace(original, variant=TWIN, errors={}, findings=[]))
    if bench.live():
        key = schedule.round_key(request.study, request.phase, request.round, record.case)
        _run_blocks(TimedCase(bench, key))
    for index, outcome in enumerate(record.outcomes):
        outcome.build = Build(outcome.build.binary if outcome.build else "")
        if not record.orders or index not in record.orders[0]:  # these were the pilot's
            outcome.times_us, outcome.output = [], ""


def _run_blocks(timed: TimedCase) -> None:
    bench, record, seed = timed.bench, timed.bench.record, timed.bench.request.study.protocol.seed
    live = [index for index, outcome in enumerate(record.outcomes) if outcome.live]
    record.orders = schedule.orders_in(bench.request.phase, live, record.blocks, timed.key)
    bench.fill(timed.buffers, timed.key)
    for index in record.orders[-1]:
        timed.warm_up(record.outcomes[index])
    gc.disable()
    for block, order in enumerate(record.orders):
        last = block == len(record.orders) - 1
        if last:
            for index in order:
                timed.call_singly(record.outcomes[index])
            earlier, timed.probes = timed.probes, []
            bench.fill(timed.buffers, seed)
        for index in order:
            timed.visit(record.outcomes[index], block, last)
    gc.enable()
    record.gpu = bench.device.state()
    record.kept_inputs = excerpts.keep_inputs(bench.case, timed.buffers.read, bench.arrays)
    timed.judge_probes(earlier, bench.inputs.reader(timed.key))
    timed.judge_last(bench.inputs.reader(seed))
