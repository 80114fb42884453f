# The sentiment of a tweet. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1687_sentiment140_classification
blob_ids:
  train: "14835c25087ae1692d8e838dcc6bdaf4b60baed2"
  test: "8532d173d8b3c2206f62a62ed965ad404c459bc8"
