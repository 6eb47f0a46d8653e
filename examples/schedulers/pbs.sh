#!/bin/bash
# A tutti job for PBS Professional or OpenPBS. UNTESTED: it has never run under either.
# Submit it with 'qsub pbs.sh', from the folder that holds job.yaml.
#PBS -N tutti
#PBS -l select=2:ncpus=32:ngpus=4:mpiprocs=4
#PBS -l walltime=12:00:00
#PBS -j oe

cd "$PBS_O_WORKDIR" || exit 1

# The time limit leaves ten minutes to save. Status 75 says that there is more to do.
mpirun --hostfile "$PBS_NODEFILE" --bind-to none tutti train job.yaml train.time_limit=710m
status=$?
if ((status == 75)) && [[ ! -e runs/job/.stop ]]; then
  qsub pbs.sh
fi
exit "$status"
