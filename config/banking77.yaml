# A classifier that grows: banking77's intents arrive in seven batches of eleven. See docs/classifier.md.
name: banking77
models: [sentence-transformers/all-MiniLM-L6-v2]
methods: [prototypes]
scenario: class_incremental
orders: [banking77]
samples: [10]
samples_per: class
seeds: [0, 1, 2]
