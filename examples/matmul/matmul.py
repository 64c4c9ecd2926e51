"""An operator of your own: a matrix product."""

HARD = {"large": lambda a, b: (a * 300, b), "offset": lambda a, b: (a + 100, b)}


def inputs(M, K, N):
    return {"a": (M, K), "b": (K, N)}


def reference(a, b):
    return a @ b  # NumPy, in float64


def scale(a, b):
    return (abs(a) @ abs(b)) * (1 + a.shape[1] ** 0.5 / 2)  # the terms that cancel in each sum


def flops(M, K, N):
    return 2 * M * K * N


def torch_form(a, b):
    return a @ b
