# @package _global_
# Tract profiles with gaps, from up to eight visits of each person, in multiple sclerosis.
defaults:
  - override /model: riemannian_cca

title: The right corticospinal tract in multiple sclerosis
data:
  x: ${dataset:dti-tracts}/covariates.csv
  y: ${dataset:dti-tracts}/profiles.npz
  key: rcst
  x_id: [ID, visit]
  y_id: [ID, visit]
  x_columns: [case, sex, pasat]
  groups: ID
  incomplete: keep
model:
  n_components: 2
  manifold: euclidean
axes:
  time: Position along the tract
  value: Fractional anisotropy
