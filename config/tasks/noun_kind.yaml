# What a noun's definition describes. WordNet 3.0, Princeton University.
instruction: What kind of thing does the definition describe? Pick one option.
classes:
  animal: [noun.animal]
  plant: [noun.plant]
  food: [noun.food]
  person: [noun.person]
train_rows: 500
test_rows: 100
