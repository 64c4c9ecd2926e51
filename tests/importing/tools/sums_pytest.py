import pytest


@pytest.mark.parametrize("size", [100, 200])
def test_new(benchmark, size):
    benchmark.pedantic(sum, (range(size),), rounds=45, iterations=20, warmup_rounds=2)


@pytest.mark.parametrize("size", [100, 200])
def test_old(benchmark, size):
    benchmark.pedantic(sum, (range(4 * size),), rounds=12, iterations=20)
