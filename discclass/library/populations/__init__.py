"""The spectra and sky counts of the built-in classes."""
