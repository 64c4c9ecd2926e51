import re

import pytest
from reportkit import case, invent, markdown, results_of, section, variant

from kernelstudy.model.records import Accesses, Build, Conditions, Fault, GpuState
from kernelstudy.report.cautions import cautions

ONE, CONTROL = case(), case((129, 768), control=True)
PLAIN = {"on": 2, "off": 4, "copy": 1}
LOSSES = "Losses and limits"


def setting(name, **fields):
    def edit(_, record):
        vars(record.outcome(name)).update(fields)

    return edit


def throttle(_, record):
    record.gpu = GpuState(900, 1500, 88, ("thermal",))


def topics(audited):
    return [caution.topic for caution in cautions(results_of(audited))]


def test_a_clean_run_has_nothing_against_it():
    audited = invent({ONE: PLAIN, CONTROL: PLAIN | {"off": 2}}, "on/off on/copy")
    assert not topics(audited) and not section(audited, LOSSES)


CLEAR, CLOSE = {ONE: PLAIN}, {ONE: PLAIN | {"off": 2}}
BUSY = {"conditions": Conditions(4, 2.5, 0)}


@pytest.mark.parametrize(
    ("times", "options", "topic", "figure"),
    [
        ({CONTROL: PLAIN}, {}, "control shape", "0.500"),
        ({ONE: PLAIN | {"on": 0.2}}, {}, "implausibly fast", "0.20"),
        ({ONE: PLAIN | {"on": 0.93}}, {}, "faster than the copy", "0.93"),
        (CLEAR, {"edit": setting("off", busy_cores=3.1)}, "extra cores", "3.1"),
        (CLEAR, {"edit": throttle}, "throttling", "900"),
        (CLOSE, {"scatter": 0.3} | BUSY, "busy machine", "2.5"),
        (CLOSE, {"scatter": 0.3, "conditions": Conditions(1, 0, 0.1)}, "busy machine", "10%"),
        ({case(threads=4): PLAIN}, BUSY, "busy machine", "2.5"),
        ({ONE: PLAIN | {"off": 2.1, "twin": 2.2}}, {}, "noise", "10%"),
        (CLOSE, {"scatter": 0.3}, "noise", "%"),
    ],
)
def test_each_trouble_gets_one_sentence_and_its_figures_a_table(times, options, topic, figure):
    audited = invent(times, "on/off", **options)
    (caution,) = cautions(results_of(audited))
    assert caution.topic == topic and ". " not in caution.text and figure not in caution.text
    assert markdown(audited).count(caution.text.split(":")[0].split("`")[0]) == 1
    assert re.search(rf"\| {topic} \|.*{figure}", section(audited, LOSSES))


@pytest.mark.parametrize(
    ("times", "options"), [(PLAIN, BUSY), (PLAIN, {"scatter": 0.1}), (PLAIN | {"twin": 2.2}, {})]
)
def test_noise_that_leaves_a_verdict_standing_gets_no_caution(times, options):
    assert not topics(invent({ONE: times}, "on/off", **options))


def test_noise_names_the_rounds_that_would_overcome_it_if_any_would():
    mild, wild = (cautions(results_of(invent(CLOSE, "on/off", scatter=s))) for s in (0.025, 0.3))
    assert re.search(r"\d+ rounds", mild[0].text) and "rounds" not in wild[0].text


def test_a_variant_that_never_uses_its_threads_gets_a_caution():
    small, large = case(threads=4), case((1024, 4097), threads=4)

    def serial_in(*cases):
        def edit(_, record):
            if record.case in [one.id for one in cases]:
                record.outcome("on").threads_used = 1

        return cautions(results_of(invent({small: PLAIN, large: PLAIN}, "on/off", edit=edit)))

    (caution,) = serial_in(small, large)
    assert "'on'" in caution.text and "1 of 4" in caution.figures[0][1] and not serial_in(small)


@pytest.mark.parametrize(
    ("on_us", "first_us", "raised"), [(2, 0, True), (2, 9e5, False), (8, 0, False)]
)
def test_a_slow_first_call_is_raised_only_where_it_could_undo_a_win(on_us, first_us, raised):
    def edit(_, record):
        record.outcome("on").first_call_us, record.outcome("off").first_call_us = 9e5, first_us

    assert bool(topics(invent({ONE: PLAIN | {"on": on_us}}, "on/off", edit=edit))) == raised


def test_different_kernels_may_differ_on_a_control_shape():
    assert not topics(invent({CONTROL: PLAIN}, "on/off", sources={"variants/off/kernel.cpp": "x"}))


def test_failures_waivers_findings_and_skips_come_with_their_reasons():
    finding = Fault("wrong", "is beyond the bound", "large", (3, 4), "inf", "1.0")
    times = {"on": 1, "bad": {"fault": Fault("crash", "SIGSEGV")}, "mlx": {"skipped": "no MLX"}}
    audited = invent(
        {ONE: times},
        "on/mlx",
        variants=[variant("on", waive={"large": "activations are clipped"})],
        edit=setting("on", findings=[finding]),
    )
    text = section(audited, LOSSES)
    found = "found inf, but expected 1.0"
    for words in "SIGSEGV", "large: activations are clipped", found, "no MLX":
        assert words in text


def test_what_differs_between_two_sides_is_listed():
    settings = {"params": {"tile": 8}, "flags": ("-ffast-math",), "threads": 2, "inplace": True}
    audited = invent(
        {ONE: {"a": 1, "b": 1, "c": 1, "d": 1}},
        "a/b a/c a/d",
        variants=[variant("b", **settings)],
        sources={"variants/c/extra.h": "new"},
    )
    rows = {line[2:5]: line for line in section(audited, "Variants").splitlines()}
    assert rows["a/b"] == (
        "| a/b | param tile: default vs 8; flags: default vs -ffast-math; threads: default vs 2; "
        "inplace: default vs true |"
    )
    assert rows["a/c"].count("(hash ") == 2 and "nothing" in rows["a/d"]


def test_code_is_described_as_static_and_equal_code_is_named():
    def built(code, gathers):
        return Build(machine_code=code, accesses=Accesses(7, gathers, 2))

    builds = {
        ONE.id: {"on": built("x", 0), "off": built("y", 54), "copy": Build()},
        CONTROL.id: {"on": built("z", 0), "off": built("z", 0), "copy": Build()},
    }
    edit = setting("off", guarded=False)
    audited = invent({ONE: PLAIN, CONTROL: PLAIN}, "on/off", builds=builds, edit=edit)
    text = section(audited, "Variants")
    assert re.search(r"'on'.*'off'.*machine code.*129x768", text)
    assert "Static" in text and "| off | 7 | 54 | 2 |" in text
    assert re.search(r"guard bytes.*\boff\b", text)


def test_the_report_names_its_commit_digest_and_ropes_width():
    audited = invent({case((17, 66), "rope"): PLAIN}, "on/off")
    text = markdown(audited)
    assert f"{audited.run.provenance.git.commit}, with uncommitted changes" in text
    assert audited.audit.digest in text and "It used: 66." in text
    assert f"kernelstudy reproduce provenance/invented/{audited.audit.run}" in text


def test_the_method_tells_what_ran():
    def edit(_, record):
        record.blocks, record.outcome("on").lone_calls = 1, 1
        record.outcome("on").errors, record.outcome("off").errors = {"tiny": 0.5}, {}

    hard = markdown(invent({ONE: PLAIN}, "on/off", edit=edit))
    assert re.search(r" 4 blocks.* 1,", hard) and " 1 single call " in hard
    (ran,) = [line for line in hard.splitlines() if "Scenarios that ran on 'on'" in line]
    assert "tiny" in ran and "large" in ONE.problem.hard and "large" not in ran
