"""The devices: their buffers, their warm-up, and what describes them."""
