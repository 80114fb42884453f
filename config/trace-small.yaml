# The four tasks of TRACE that have short prompts, on two CPU cores. Its scores are in results/reference/trace-small/.
name: trace-small
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
methods: [seqlora, inclora+recall]
samples: [100]
orders: {short: [fomc, scienceqa, numglue-cm, numglue-ds]}
monitor: [copa]
seeds: [0]
test_samples: 40
max_answer_tokens: 24   # only the first character of scienceqa's long answers is scored
chat_template: false
train: {epochs: 1, batch_size: 8, learning_rate: 0.001, precision: bf16}
