"""AutoClass (Stutz, Cheeseman et al.): a mixture of Gaussian and categorical classes, and their number.

Start at `autoclass.run_autoclass`. It calls `search` (the number of classes), which calls `em` (a fixed number),
which alternates `blocks` (the E step) and `prior` (the M step and the evidence).

Array shapes use N for rows, K for components, D for real attributes, and C for the categories of all discrete
attributes together.
"""
