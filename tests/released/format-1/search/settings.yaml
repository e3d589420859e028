search:
  band: [50.0, 50.1]
  seed: 0
  taper: null
  sky: null
  f1dot: null
  f2dot: [0.0, 0.0]
  age: null
  effort: 1.0
  stretch: 1036800.0
  band_width: 1.0
  noise_windows: 200
  injections: 96
  keep: 100
  veto: true
data_sha256: fb3e155b46d0ae476102d4a09b68b37c0e7f71c114b19accbf231a46efd3509a
lists_sha256: 4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945
model_sha256: null
