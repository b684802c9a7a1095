"""Running scripts that were written for Slurm's sbatch, as they are."""
