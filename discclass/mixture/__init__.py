"""The template mixture: its parameters, its likelihood and its fit. It takes arrays and returns arrays."""
