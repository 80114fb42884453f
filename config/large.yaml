# The paper's table on the paper's model, at a budget that CPUs can run. config/search.yaml chose the settings.
name: large
models: [google-t5/t5-large]
samples: [100]
test_samples: 200
score_after: last_task
train: {epochs: 5, batch_size: 8, learning_rate: 0.001, precision: bf16}
compute: {micro_batch_tokens: 1536}
method_settings: {cgcl: {sigma_cap: 0.01}}

grids:
  - orders: [1]
    seeds: [0]
    methods: &standard
      - olora
      - {name: olora, label: O-LoRA with a fifth of the updates, train: {epochs: 1}}
      - olora+da
      - olora+cgcl
      - &ours {name: inclora+recall+scale, probe_share: 0.25, lora_dropout: 0}   # it lost in search-large.yaml
      - prototypes
  - {orders: [2], seeds: [1], methods: *standard}
  - {orders: [3], seeds: [2], methods: *standard}

  - {orders: [4], seeds: [0], methods: [olora, olora+cgcl, *ours]}

  - {orders: [1], seeds: [0], methods: [progprompt, lfpt5, epi, sapt, ella, slao, multitask]}

  - table: paper-rate   # is there a number of epochs at which both land near their published figures?
    orders: [1]
    seeds: [0]
    train: {learning_rate: 0.0001}
    methods:
      - {name: olora, sweep: {epochs: [2, 5]}}
      - {name: olora+cgcl, noisy_copies: 4, copies_add_updates: true, sweep: {epochs: [2, 5]}}

  - {models: [HuggingFaceTB/SmolLM2-135M], orders: [1], seeds: [0], methods: [olora, olora+cgcl, *ours]}
