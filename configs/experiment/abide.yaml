# @package _global_
# Thickness of 148 cortical regions against age, sex, diagnosis, three IQs and motion.
title: Cortical thickness in ABIDE
data:
  x: ${dataset:abide-thickness}/Phenotypic_V1_0b_preprocessed1.csv
  y:
    - ${dataset:abide-thickness}/lh.aparc.a2009s_table_thickness.tsv
    - ${dataset:abide-thickness}/rh.aparc.a2009s_table_thickness.tsv
  x_id: FILE_ID
  x_columns: [AGE_AT_SCAN, SEX, DX_GROUP, FIQ, VIQ, PIQ, func_mean_fd]
  y_exclude: ["*_MeanThickness_thickness"]
  missing: [-9999]
model:
  n_components: 3
axes:
  value: Thickness (mm)
