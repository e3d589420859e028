trials: 2
early_stopping: true
space:
  bank_size: [64, 256]
run:
  case:
    base: allsky-20-short
    depth: 6
  model:
    width: 0.03125
    stem_width: 0.125
    kernel_widths: [4, 8]
    second_kernel_widths: [4]
  bank_size: 256
  training:
    epochs: 2
    steps_per_epoch: 10
    batch_size: 32
    learning_rate: 0.003
  validation:
    signals: 256
    noise: 1024
  evaluation:
    signals: 64
    curve_signals: 128
    noise_band: 8
budget:
  case:
    window_band: 0.002962962962962963
  training:
    steps_per_epoch: 2
