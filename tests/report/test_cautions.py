import re

import pytest
from reportkit import case, invent, markdown, results_of, section, variant

from kernelstudy.model.records import Accesses, Build, Conditions, Fault, GpuState
from kernelstudy.report.cautions import cautions

ONE, CONTROL = case(), case((129, 768), control=True)
PLAIN = {"on": 2, "off": 4, "copy": 1}


def setting(name, **fields):
    def edit(_, record):
        vars(record.outcome(name)).update(fields)

    return edit


def throttle(_, record):
    record.gpu = GpuState(900, 1500, 88, ("thermal",))


def silence(_, record):
    record.gpu = GpuState(0, 0, 0, (), tells_throttling=False)


def test_a_clean_run_has_nothing_against_it():
    audited = invent({ONE: PLAIN, CONTROL: PLAIN | {"off": 2}}, "on/off on/copy")
    assert section(audited, "What goes against it").strip().startswith("Nothing")


@pytest.mark.parametrize(
    ("times", "options", "words"),
    [
        ({ONE: PLAIN | {"twin": 2.2}}, {}, "(the twin) differ"),
        ({CONTROL: PLAIN}, {}, "control shape"),
        ({ONE: PLAIN | {"on": 0.2}}, {}, "'on' takes 0.20 of it"),
        ({ONE: PLAIN | {"on": 0.93}}, {}, "beaten by more than 5"),
        ({ONE: PLAIN}, {"edit": setting("off", busy_cores=3.1)}, "'off' kept more cores busy"),
        ({ONE: PLAIN}, {"conditions": Conditions(4, 2.5, 0)}, "up to 2.5 cores busy"),
        ({ONE: PLAIN}, {"conditions": Conditions(1, 0, 0.1)}, "hypervisor took up to 10%"),
        ({ONE: PLAIN}, {"edit": throttle}, "throttled (thermal)"),
        ({ONE: PLAIN}, {"edit": silence}, "does not tell whether it is throttled"),
        ({ONE: PLAIN | {"off": 2}}, {"scatter": 0.025}, "rounds would find 3.0%"),
        ({ONE: PLAIN | {"off": 2}}, {"scatter": 0.3}, "use a quieter machine"),
    ],
)
def test_each_trouble_gets_its_own_caution(times, options, words):
    (caution,) = cautions(results_of(invent(times, "on/off", **options)))
    assert words in caution


def test_a_variant_that_never_uses_its_threads_gets_a_caution():
    small, large = case(threads=4), case((1024, 4097), threads=4)

    def serial_in(*cases):
        def edit(_, record):
            if record.case in [one.id for one in cases]:
                record.outcome("on").threads_used = 1

        return cautions(results_of(invent({small: PLAIN, large: PLAIN}, "on/off", edit=edit)))

    (caution,) = serial_in(small, large)
    assert "'on'" in caution and "1 of 4" in caution and not serial_in(small)


def test_different_kernels_may_differ_on_a_control_shape():
    audited = invent({CONTROL: PLAIN}, "on/off", sources={"variants/off/kernel.cpp": "other"})
    assert not cautions(results_of(audited))


def test_failures_waivers_findings_and_skips_come_with_their_reasons():
    finding = Fault("wrong", "is beyond the bound", "large", (3, 4), "inf", "1.0")
    times = {"on": 1, "bad": {"fault": Fault("crash", "SIGSEGV")}, "mlx": {"skipped": "no MLX"}}
    audited = invent(
        {ONE: times},
        "on/mlx",
        variants=[variant("on", waive={"large": "activations are clipped"})],
        edit=setting("on", findings=[finding]),
    )
    text = section(audited, "What goes against it")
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
    assert re.search(r" 4 blocks.* 1,", hard) and " 1 time " in hard
    (ran,) = [line for line in hard.splitlines() if "Scenarios that ran on 'on'" in line]
    assert "tiny" in ran and "large" in ONE.problem.hard and "large" not in ran
