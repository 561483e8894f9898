# @package _global_
# The ABIDE study with site and motion removed, and all that says whether its modes are real.
defaults:
  - abide
  - override /model: sparse_cca
  - _self_

title: Cortical thickness in ABIDE, without site and motion
data:
  x_columns: [AGE_AT_SCAN, SEX, DX_GROUP, FIQ, VIQ, PIQ]
  confounds: [SITE_ID, func_mean_fd]
  blocks: SITE_ID
inference:
  learning_curve: true
