"""The relevances on fixed likelihoods: their maximum, and their uncertainty."""
