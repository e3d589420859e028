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
  name: cascade
  effort: 0.3
  backend: numba
  width: 16
  calibration_windows: 60
  cache_megabytes: 512.0
preset: laptop
seed: 0
bank_size: 0
transport: float32
training:
  epochs: 1
  steps_per_epoch: 50
  batch_size: 256
  micro_batch: null
  learning_rate: 0.005
  beta_1: 0.9
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 0.4
  patience: 20
  validation_examples: 8192
  precision: float32
validation:
  signals: 64
  noise: 1000
evaluation:
  signals: 200
  curve_signals: 200
  noise_band: 3.0
  false_alarm: 0.01
  seed: null
  case: null
