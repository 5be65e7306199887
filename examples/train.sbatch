#!/bin/bash
# sbatch examples/train.sbatch localize/paper model.name=e2esl data.speech=/data/LibriSpeech
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR1@180
#SBATCH --open-mode=append

# A requeued job keeps its id, so it finds its own folder, which must be on a shared file system.
run="runs/slurm-$SLURM_JOB_ID"
if [ -f "$run/run.json" ]; then where=--resume; else where=--out; fi

srun soundfence train "$@" "$where" "$run" \
  trainer.num_nodes="$SLURM_JOB_NUM_NODES" trainer.devices="$SLURM_NTASKS_PER_NODE"
status=$?

# 138 is 128 + SIGUSR1: the time limit is near, and the run has saved itself.
if [ "$status" -eq 138 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
