"""The releases of JAX that sellgpu supports."""

OLDEST = (0, 11, 2)
