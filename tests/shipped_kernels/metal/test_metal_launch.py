"""What the launch code refuses, and what it asks of MLX."""

import pytest
from shipped_kernels.metal.metal_checks import load, mx


@pytest.fixture
def launches(monkeypatch):
    """Every definition and launch, in place of running them."""
    seen = {"defined": 0}

    def metal_kernel(**_):
        seen["defined"] += 1
        return lambda **launch: [seen.update(launch, **dict(launch["template"]))]

    monkeypatch.setattr(mx.fast, "metal_kernel", metal_kernel)
    return seen


@pytest.mark.parametrize(
    ("name", "shapes", "params", "message"),
    [
        ("softmax", [(2, 8)], {"threads": 48}, "threads must be a power of two"),
        ("softmax", [(2, 8)], {"threads": 16}, "from 32 to 1024"),
        ("softmax", [(2, 8)], {"threads": 2048}, "from 32 to 1024"),
        ("softmax", [(2, 8)], {"form": "online"}, "form must be one of"),
        ("softmax", [(8,)], {}, "M rows of N"),
        ("softmax", [(0, 8)], {}, "M rows of N"),
        ("rmsnorm", [(2, 8), (7,)], {}, r"w must have the shape \(8,\)"),
        ("add_gelu", [(2, 8), (1, 8)], {}, "y must have the shape"),
        ("add_gelu", [(2, 8), (2, 8)], {"n_per": True}, "n_per must be"),
        ("add_gelu", [(2, 8), (2, 8)], {"tanh": "quick"}, "precise or fast"),
        ("rope", [(2, 7), (2, 3), (2, 3)], {}, "even width"),
    ],
)
def test_a_bad_value_is_refused(name, shapes, params, message):
    with pytest.raises(ValueError, match=message):
        load(name)(*map(mx.zeros, shapes), **params)


def test_integers_are_refused():
    with pytest.raises(ValueError, match="float32, float16 or bfloat16"):
        load("softmax")(mx.zeros((2, 8), mx.int32))


def test_a_form_that_cannot_serve_says_why():
    with pytest.raises(NotImplementedError, match="at most 4096, not 4097"):
        load("softmax")(mx.zeros((1, 4097)), form="registers")
    with pytest.raises(NotImplementedError, match="no three_pass form"):
        load("rmsnorm")(mx.zeros((1, 8)), mx.zeros(8), form="three_pass")


@pytest.mark.parametrize(("width", "passes"), [(1, 1), (4096, 1), (4097, 2)])
def test_the_default_form_follows_the_width(launches, width, passes):
    load("softmax")(mx.zeros((3, width)))
    assert launches["PASSES"] == passes


def test_a_form_leaves_the_threads_alone(launches):
    softmax, sizes = load("softmax"), set()
    for form in ("registers", "two_pass", "three_pass"):
        softmax(mx.zeros((3, 1024)), form=form)
        sizes.add((launches["grid"], launches["threadgroup"]))
    assert len(sizes) == 1


def test_a_kernel_is_defined_once_at_its_first_call(launches):
    softmax = load("softmax")
    assert launches["defined"] == 0
    for width in (8, 8, 5000):
        softmax(mx.zeros((3, width)))
    assert launches["defined"] == 1
