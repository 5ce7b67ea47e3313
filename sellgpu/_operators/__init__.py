"""The operator interface, the public products that use it, and lazy sums and products."""
