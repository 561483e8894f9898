# @package _global_
# Simulated thickness at 32,492 vertices with three planted modes, at the size of Buenfil 2025, 3.5.
title: Simulated cortical thickness
simulation:
  name: cortex
  n: 1000
  n_test: 500
  n_covariates: 150
  frequency: 57
model:
  n_components: 3
  n_latents: 128
  reducer: surface
reducer:
  n_components: 1000
axes:
  value: Thickness (mm)
