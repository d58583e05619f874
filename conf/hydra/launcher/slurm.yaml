# One Slurm job for each run or trial. Needs the `slurm` extra, and a project folder that the nodes share.
defaults:
  - submitit_slurm

name: crossfield
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 3  # a job that runs out of time is queued again, and resumes from its last epoch
array_parallelism: 16
