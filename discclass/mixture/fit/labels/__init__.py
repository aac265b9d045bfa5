"""Improving a fitted mixture with labelled rows."""
