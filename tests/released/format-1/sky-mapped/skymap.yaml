positions: 12
injections: 4
rho_squared: 100.0
seed: 0
model_sha256: b25f100a46188dc770b7eea1717a04b2fbfbb5057df78ea2da2a59a03d377490
case: allsky-20-short-modified
threshold: 3.787248508622533
