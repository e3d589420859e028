case:
  name: allsky-20-short
  start: 1200300463.0
  span: 172800.0
  detectors: [H1, L1]
  weights: null
  segment_duration: 21600.0
  window_band: 0.002962962962962963
  freq: [20.0, 20.05]
  depth: 17.4
  test_depths: null
  sky: null
  f1dot: [-1e-10, 0.0]
  f2dot: [0.0, 0.0]
  age: null
model:
  name: compact
  filters: 12
  head_filters: 6
  codewords: 8
  block_band: 0.0022
  slope_step: 1.25
  kernel_scale: 1.0
  stretch_duration: null
  codeword_mismatch: 0.4
preset: laptop
seed: 0
bank_size: 8192
training:
  epochs: 4
  steps_per_epoch: 200
  batch_size: 32
  micro_batch: null
  learning_rate: 0.003
  beta_1: 0.9
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 0.4
  patience: 20
  validation_examples: 1024
  precision: auto
validation:
  signals: 0
  noise: 14336
evaluation:
  signals: 8192
  curve_signals: 4096
  noise_band: 120.0
  false_alarm: 0.01
  seed: null
  case: null
