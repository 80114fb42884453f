# Our method with scale, under the protocol of config/study.yaml. Its scores are in results/reference/study-scale/.
name: study-scale
models: [google-t5/t5-small]
methods:
  - {name: inclora+recall+scale, probe_share: 0.25, lora_dropout: 0}   # as config/search.yaml chose, at its rate of 1e-3
samples: [100]
orders: [1]
seeds: [0]
test_samples: 200
score_after: last_task
train: {steps: 100, batch_size: 16, precision: bf16}
