# Which part of CGCL does the work? The settings are Table 1's, whose finished stages are reused.
name: ablations
models: [google-t5/t5-large]
samples: [100]
orders: [1, 2, 3]
seeds: [0, 1, 2]
train: {steps: 100, batch_size: 128, learning_rate: 0.0001}

grids:
  - table: parts
    methods:
      - zeroshot
      - olora
      - {name: olora+da, label: Input noise alone}
      - {name: olora+cgcl, label: Parameter noise alone, noise_rate: 0}
      - {name: olora+cgcl, label: CGCL with alpha=0, alpha: 0}
      - olora+cgcl

  - table: hosts
    methods: [seqlora, seqlora+cgcl, inclora, inclora+cgcl, nlora, nlora+cgcl, progprompt, progprompt+cgcl]

  - methods: [olora, olora+da, olora+cgcl]
    samples: [20, 50, 100, 200, 500, 1000]
