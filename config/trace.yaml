# TRACE (Wang et al., 2023) in its 500-row version, with its paper's LoRA settings.
# docs/data.md lists where we depart from it.
name: trace
models: [meta-llama/Llama-2-7b-chat-hf]
methods: [zeroshot, seqlora, olora, olora+cgcl, inclora+recall, seqlora+replay, pertask]
samples: [all]
orders: [trace-1]
seeds: [0, 1, 2]
chat_template: false   # TRACE gives a chat model its prompts as they stand
train:
  batch_size: 128
  learning_rate: 0.0001
  max_source_tokens: 1024
  epochs: {c-stance: 5, fomc: 3, meetingbank: 7, py150: 5, scienceqa: 3, numglue-cm: 5, numglue-ds: 5, 20minuten: 7}
