from kernels.triton.triton_devices import card, interpreter, on_device  # noqa: F401
