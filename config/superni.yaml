# SuperNI's 15 tasks as SAPT (Zhao et al., 2024) runs them. docs/data.md lists where we depart from it.
name: superni
methods: [seqlora, inclora, olora, inflora, gainlora, sapt, olora+cgcl, inclora+recall, pertask]
samples: [all]
orders: [superni-1, superni-2]
seeds: [0, 1, 2]
chat_template: false
train: {batch_size: 32}
method_settings:
  seqlora: &block {rank: 4, lora_alpha: 32, lora_dropout: 0}
  inclora: *block
  olora: *block
  inflora: *block
  gainlora: *block
  sapt: *block
  pertask: *block   # each task alone, against which forward transfer is measured

grids:
  - models: [google-t5/t5-large]
    train: {epochs: 100, learning_rate: 0.0003, max_source_tokens: 512}

  - models: [meta-llama/Llama-2-7b-hf]
    train: {epochs: 50, learning_rate: 0.00005, max_source_tokens: 1024}
