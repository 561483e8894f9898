# @package _global_
# Growth curves from one to four visits of each child (Waghmare 2023, chapter 1).
defaults:
  - override /model: completion

title: Spinal bone mineral density
data:
  y: ${dataset:bone-density}/spnbmd.csv
  y_id: idnum
  times: age
  value: spnbmd
axes:
  time: Age (years)
  value: Density (g/cm²)
