# docs/config.md explains every key.
defaults:
  - model: vae
  - _self_
  - experiment: null
  - override hydra/job_logging: none

out: null
title: null
seed: 0
device: auto
verbose: true

# Like `model`, these four take any argument of the class or function behind them.
data: {} # plicca.io.DataSettings
simulation: # plicca.datasets.make_NAME
  name: null
  n_test: 0
connectivity: # plicca.connectivity
  enabled: false
reducer: {} # the estimator that model.reducer names

inference:
  n_permutations: 999
  n_resamples: auto
  learning_curve: false
  linear_reference: true
  n_jobs: null

traversal:
  steps: [-2, -1, 0, 1, 2]

axes:
  time: null
  value: null

# Hydra itself writes nothing into a run's folder, which is claimed only once the data are read.
hydra:
  run:
    dir: .
  sweep:
    dir: ${sweep_folder:${out}}
  output_subdir: null
  job:
    name: plicca
    chdir: false
