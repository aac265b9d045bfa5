"""Fitting the mixture. Start at stages.py."""
