# A choice, with its reasons. Lu et al. (2022).
benchmark: trace
folder: ScienceQA
metric: trace_first_character
text_after: "\nQuestion:\n"
suffix: "\n\nAnswer:"
fields:
  - {name: question}
  - {name: choices, before: "\n\nChoices:\n"}
blob_ids:
  train: "aab61abb97b51a353ad914df33a786e9db407b6f"
  test: "74d2ce3fe36b830bc1b72df85f8f30bbcddb111e"
