# The sentiment of a sentence on a film. Socher et al. (2013).
folder: SC/SST-2
fields:
  - {name: text, before: "Text: ", after: " "}
blob_ids:
  train: "7565a9fd0c5f4bd7b982f3af8d82c0f50b93cdd2"
  test: "358a86380ea7df31bab9e877113ede463b891974"
  labels: "b6a488522912d3f3003d3f490561d6d2528273a5"
