# An event that a sentence of a story leads to. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task748_glucose_reverse_cause_event_detection
blob_ids:
  train: "b20198fc2b701d7ec17841ecb607b012d5eb05ba"
  test: "edda1fe24454f03e49b10ae16f0b1bb3ae588ef6"
