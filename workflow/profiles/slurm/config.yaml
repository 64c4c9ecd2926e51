# Each build, pilot and round is one Slurm job. The timed rules ask for a whole node.
executor: slurm
jobs: 50
cores: all
latency-wait: 60
slurm-init-seconds-before-status-checks: 10
default-resources:
  runtime: 60
  mem_mb: 8000
