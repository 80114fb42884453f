# The winners of config/search.yaml on the paper's model, still on validation rows. The scores are in results/reference/search-large/.
name: search-large
models: [google-t5/t5-large]
samples: [100]
orders: [1]
seeds: [11]
score_on: validation
test_samples: 200
score_after: last_task
train: {epochs: 5, batch_size: 8, learning_rate: 0.001, max_source_tokens: 192, precision: bf16}
compute: {micro_batch_tokens: 1536}
methods:
  - {name: olora+cgcl, sigma_cap: 0.01}
  - {name: inclora+recall+scale, probe_share: 0.25, lora_dropout: 0}
