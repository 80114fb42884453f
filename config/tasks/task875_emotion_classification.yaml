# The emotion of a sentence. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task875_emotion_classification
blob_ids:
  train: "39043127bd376840dc1080273981eec3af625f19"
  test: "ff9c40d255f6303781117346cd3870941f0c4bee"
