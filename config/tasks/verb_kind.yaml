# What a verb's definition describes. WordNet 3.0, Princeton University.
instruction: What kind of action does the definition describe? Pick one option.
classes:
  move: [verb.motion]
  speak: [verb.communication]
  change: [verb.change]
train_rows: 500
test_rows: 100
