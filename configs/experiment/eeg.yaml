# @package _global_
# A graph of 64 EEG channels for each of two groups (Waghmare 2023, chapter 4).
defaults:
  - override /model: functional_glasso

title: EEG of alcoholic and control subjects
data:
  y: ${dataset:eeg-alcohol-erp}/erp.npz
  key: erp
  labels: group
  nodes: channels
  times: time_s
