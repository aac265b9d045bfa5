"""Fit and classify on Dask workers that Slurm starts: python dask_jobs.py SURVEY TILE...

It needs dask-jobqueue, and discclass with its `cluster` extra on a file system that the workers share.
"""

import sys

import discclass


def fit_and_classify(scheduler: str, survey: str, tiles: list[str]) -> int:
    """Write model.fits and results/, and return the exit status."""
    execution = discclass.Execution(scheduler=scheduler)
    model = discclass.fit(tiles, layout=discclass.Layout(survey=survey), execution=execution)
    if not model.report["converged"]:
        sys.exit("the fit did not converge")
    discclass.save(model, "model.fits")
    outcome = discclass.classify(tiles, "model.fits", output_dir="results", refit_alpha=True, execution=execution)
    for message in outcome.failures.values():
        print(message, file=sys.stderr)
    return 1 if outcome.failures else 0


if __name__ == "__main__":
    from dask_jobqueue import SLURMCluster

    with SLURMCluster(cores=16, processes=16, memory="16GB", walltime="02:00:00") as cluster:
        cluster.scale(jobs=4)
        sys.exit(fit_and_classify(cluster.scheduler_address, sys.argv[1], sys.argv[2:]))
