#!/bin/bash
# Classify a list of tiles as a Slurm array:  sbatch classify.sbatch tiles.txt model.fits results
# After a failure, submit it again, whole or as in --array=17: results that are up to date are skipped.
# For another number of shards, give it as a fourth argument:  sbatch --array=0-19 classify.sbatch ... 20
#SBATCH --job-name=discclass
#SBATCH --array=0-99
#SBATCH --cpus-per-task=2
#SBATCH --mem=1G
#SBATCH --time=1:00:00

# Not SLURM_ARRAY_TASK_COUNT, which counts only the tasks of this submission.
shard_count=${4:-100}

exec discclass classify --input-list "$1" -m "$2" --output-dir "$3" --refit-alpha \
    --shard "$SLURM_ARRAY_TASK_ID/$shard_count"
