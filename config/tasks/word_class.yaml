# The part of speech of the word that is defined. WordNet 3.0, Princeton University.
instruction: Which part of speech is the word with this definition? Pick one option.
classes:
  noun: [noun.artifact, noun.act, noun.state]
  verb: [verb.contact, verb.social, verb.possession]
  adjective: [adj.all]
  adverb: [adv.all]
train_rows: 500
test_rows: 100
