# @package _global_
# Which parts of a mid-infrared spectrum depend on which, given the rest (Waghmare 2023, chapter 3).
defaults:
  - override /model: continuous_graph

title: Spectra of fruit purees
data:
  y: ${dataset:strawberry-purees}/MIR_Fruit_purees.csv
  labels: target
model:
  n_cells: 39
axes:
  time: Wavenumber (1/cm)
