# @package _global_
# Thickness at 6,940 vertices of the caudate, in people with cocaine use disorder and controls.
title: Caudate thickness in SUDMEX
data:
  x: ${dataset:sudmex-caudate-vertices}/participants.csv
  y: ${dataset:sudmex-caudate-vertices}/caudate_thickness.npz
  key: thickness
  x_id: participant_id
  y_id: participant_id
  x_columns: [group, sex, age, educ_yr, years.begin, week.dose, tobc.day, tobc.totyears]
model:
  n_components: 2
axes:
  value: Thickness
