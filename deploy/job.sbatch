#!/bin/bash
# Runs an ibex program under Slurm. Flags given to sbatch override those below:
#
#   sbatch --nodes=8 deploy/job.sbatch ./program ARGUMENT...
#
#SBATCH --job-name=ibex
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=00:10:00
set -euo pipefail
: "${1:?name the program: sbatch job.sbatch PROGRAM [ARGUMENT...]}"

# Without tcp in the list, a node whose RDMA is broken fails the job and does not slow it.
export IBEX_LINK=${IBEX_LINK:-shm,rc}

# Registered memory counts as locked. srun passes this limit on to the ranks.
ulimit -S -l hard

exec srun --mpi=pmi2 --kill-on-bad-exit=1 -- "$@"
