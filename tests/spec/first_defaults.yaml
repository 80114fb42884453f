# The value at which each setting is left out of identities. Lines may be added, and none may change.
train:
  steps: null
  epochs: null
  batch_size: 8
  learning_rate: null
  schedule: null
  warmup: 0.0
  weight_decay: 0.0
  max_grad_norm: 1.0
  dropout: true
  max_source_tokens: 512
  precision: auto
  quantization: null
tasks:
  train: train
  test: null
  dataset: null
  subset: null
  text:
  - text
  label: label
  target: null
  metric: null
  max_answer_tokens: null
  batches: null
  header: null
  sheet: null
  instruction: Which label fits the following text?
  list_labels: true
  prompt: null
  held_out: 0.2
  drop_overlap: false
cgcl:
  noise_rate: 0.1
  noisy_copies: 9
  copies_add_updates: false
  alpha: 0.003
  kl_reduction: sum
  host_weight: 1.0
  parameter_noise: true
  sigma_per: weight
  sigma_start: 0.001
  sigma_cap: 0.01
  sigma_learning_rate: null
  prediction_draws: 0
da:
  noise_rate: 0.1
  noisy_copies: 9
  copies_add_updates: false
ella:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
  alignment_weight: 100.0
epi:
  learning_rate: null
  router_sees: text
  prefix_tokens: 16
  prefix_spread: 1.0
  shrinkage: 0.01
gainlora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.0
  target_modules: null
  protected_energy: 0.995
  horizon: 15
  router_sees: text
inclora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
inflora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.0
  target_modules: null
  protected_energy: 0.995
  horizon: 15
lfpt5:
  learning_rate: null
  prompt_tokens: 300
  decoder_prompt: after
  later_rate_factor: 1.0
  generation_weight: 0.25
  distillation_weight: 0.01
  pseudo_attempts: 64
  pseudo_per_class: 2
  pseudo_choice: first
  pseudo_tokens: 128
  repetition_penalty: 2.5
multitask:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
nlora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
  sparsity: 0.4
  sparse_product: AB
olora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
  orthogonality: 0.5
  l2: 0.0
pertask:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
progprompt:
  learning_rate: null
  prompt_tokens: 10
prototypes:
  learning_rate: null
  random_features: 4096
  shrinkage: 0.1
  names_as_rows: true
  prefix: ""
recall:
  recall_weight: 2.0
  probes: 200
  probe_share: 0.375
  probe_tokens: 48
  probe_answer_tokens: 16
  drift_weight: 100.0
  sketch_rank: 32
  cooldown: 0.5
replay:
  stored_per_class: 2
  stored_per_written_task: 8
sapt:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.0
  target_modules: null
  router_sees: text
  router_learning_rate: null
  router_centring: false
  key_start: random
  reflection_weight: 1.0
  pseudo_share: 0.02
  pseudo_least: 16
  generator_steps: null
  generator_learning_rate: 0.001
scale:
  rate_gain: 30.0
  ramp: 0.1
seqlora:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
slao:
  learning_rate: null
  rank: 8
  lora_alpha: 32.0
  lora_dropout: 0.1
  target_modules: null
zeroshot:
  learning_rate: null
