# @package _global_
# Resting-state fMRI of 111 regions, as connectivity in sliding windows (Buenfil 2025, chapter 2).
defaults:
  - override /model: riemannian_cca

title: Dynamic connectivity in ABIDE (NYU)
data:
  x: ${dataset:abide-nyu-timeseries}/phenotype_NYU.csv
  y: ${dataset:abide-nyu-timeseries}/timeseries.npz
  key: timeseries
  x_id: FILE_ID
  y_id: file_id
  x_columns: [AGE_AT_SCAN, SEX, DX_GROUP, FIQ, VIQ, PIQ, func_mean_fd]
  missing: [-9999]
connectivity:
  enabled: true
  window: 58
  step: 59
model:
  n_components: 2
