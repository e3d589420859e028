# The training of own_network.py: about ten minutes on one core.
case: {segment_duration: 24h} # the network is coherent only within a segment
model: {crop: true, weakest_of: 2}
bank_size: 16384
training:
  optimizer: muon
  learning_rate: 0.003
  weight_decay: 0.2
  beta_2: 0.99
  warmup_steps: 30
  decay_fraction: 0.7
  epochs: 6
  steps_per_epoch: 1000
  batch_size: 64
  keep: last
  validation_examples: 2048
validation: {signals: 0} # scoring whole windows would cost as much as an epoch
evaluation: {signals: 4096, noise_band: 120}
