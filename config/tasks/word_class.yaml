# The part of speech of the word that is defined, under labels that are one token for T5.
# WordNet 3.0, Princeton University.
instruction: What does the word with this definition stand for? Pick one option.
classes:
  object: [noun.artifact]
  action: [verb.contact, verb.social, verb.possession]
  quality: [adj.all]
  manner: [adv.all]
train_rows: 500
test_rows: 100
