case:
  name: allsky-20-short-modified
  start: 1200300463.0
  span: 172800.0
  detectors: [H1, L1]
  weights: null
  segment_duration: 21600.0
  window_band: 0.002962962962962963
  freq: [20.0, 20.05]
  depth: 6.0
  test_depths: null
  sky: null
  f1dot: [-1e-10, 0.0]
  f2dot: [0.0, 0.0]
  age: null
model:
  name: large-kernel
  width: 0.03125
  stem_width: 0.125
  kernel_widths: [4, 8]
  second_kernel_widths: [4]
  kernel_scale: 1.0
  kernel_freq: null
preset: laptop
seed: 0
bank_size: 64
transport: float32
training:
  epochs: 2
  steps_per_epoch: 10
  batch_size: 32
  micro_batch: null
  learning_rate: 0.003
  beta_1: 0.9
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 0.4
  patience: 20
  validation_examples: 0
  precision: auto
validation:
  signals: 256
  noise: 1024
evaluation:
  signals: 64
  curve_signals: 128
  noise_band: 8.0
  false_alarm: 0.01
  seed: null
  case: null
