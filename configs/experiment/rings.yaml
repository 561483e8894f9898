# @package _global_
# Simulated images of rings and discs; two of ten covariates follow their radii (Buenfil 2025, B.1).
title: Rings and discs
simulation:
  name: rings
  n: 250
  n_test: 2500
model:
  n_components: 2
  n_latents: 2
