preset: laptop
seed: 0
waveforms: 1000
gan:
  architecture: dense
  latent: 25
  width: 32
  components: 96
  reconstruction_weight: 300.0
  matching_weight: 50.0
gan_training:
  epochs: 2
  steps_per_epoch: 150
  batch_size: 128
  micro_batch: null
  learning_rate: 0.005
  beta_1: 0.5
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 1.0
  patience: 12
  validation_examples: 0
  precision: float32
quality:
  validation: 10
  test: 10
examples:
  train: 1000
  validation: 1000
  test: 1000
cnn_training:
  epochs: 1
  steps_per_epoch: 2
  batch_size: 250
  micro_batch: null
  learning_rate: 0.001
  beta_1: 0.5
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 0.0
  patience: 3
  validation_examples: 0
  precision: float32
coherent_waveforms: 1000
coherent_snr: [4.0, 10.0]
coherent_training:
  epochs: 1
  steps_per_epoch: 2
  batch_size: 250
  micro_batch: null
  learning_rate: 0.01
  beta_1: 0.9
  beta_2: 0.999
  warmup_steps: 0
  decay_fraction: 1.0
  patience: 4
  validation_examples: 0
  precision: float32
false_alarm: 0.02
