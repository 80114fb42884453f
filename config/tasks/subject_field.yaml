# The subject field in which a term is used. WordNet 3.0, Princeton University.
instruction: Which subject does the definition belong to? Pick one option.
classes:
  law: [topic:law, topic:criminal_law]
  military: [topic:military]
  science: [topic:chemistry, topic:physics, topic:biology]
  sport: [topic:sport, topic:baseball, topic:golf, topic:football, topic:American_football, topic:basketball, topic:tennis]
train_rows: 250
test_rows: 75
