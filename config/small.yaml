# The benchmark's order 1 at laptop size: `snakemake --cores 2 --configfile config/small.yaml`.
name: small
models: [google-t5/t5-small]
methods: [olora, olora+da, olora+cgcl]
samples: [100]
orders: [1]
seeds: [0]
test_samples: 200
train: {steps: 50, batch_size: 8, learning_rate: 0.001}
