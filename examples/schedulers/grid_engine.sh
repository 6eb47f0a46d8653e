#!/bin/bash
# A tutti job for Grid Engine. UNTESTED: it has never run under it.
# Submit it with 'qsub grid_engine.sh', from the folder that holds job.yaml. The parallel
# environment is called differently at each site; 'qconf -spl' lists them.
#$ -N tutti
#$ -S /bin/bash
#$ -cwd
#$ -j y
#$ -pe mpi 8
#$ -l h_rt=12:00:00

# The time limit leaves ten minutes to save. Status 75 says that there is more to do.
mpirun -n "$NSLOTS" --bind-to none tutti train job.yaml train.time_limit=710m
status=$?
if ((status == 75)) && [[ ! -e runs/job/.stop ]]; then
  exit 99 # Grid Engine puts a job that exits so back in the queue.
fi
exit "$status"
