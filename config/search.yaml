# The search behind config/large.yaml: `cgcl tune config/search.yaml --out tuned.yaml`.
# Each method gets the same two rates, and two values of its own main setting. Its scores are in results/reference/search/.
name: search
models: [google-t5/t5-base]
samples: [100]
orders: [1]
seeds: [10]
score_on: validation
test_samples: 200
score_after: last_task
train: {epochs: 5, batch_size: 8, max_source_tokens: 192, precision: bf16}
compute: {micro_batch_tokens: 1536}
methods:
  - {name: olora, sweep: {learning_rate: [0.001, 0.003], orthogonality: [0.5, 0.05]}}
  - {name: olora+cgcl, sweep: {learning_rate: [0.001, 0.003], sigma_cap: [0.1, 0.01]}}
  - name: inclora+recall+scale
    probe_share: 0.25
    lora_dropout: 0
    sweep: {learning_rate: [0.001, 0.003], rate_gain: [30, 10]}
