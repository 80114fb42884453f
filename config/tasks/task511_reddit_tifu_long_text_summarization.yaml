# The summary of a Reddit post. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task511_reddit_tifu_long_text_summarization
blob_ids:
  train: "150d13b905a99bfcb35c5d431f1f43d570b2b50c"
  test: "55c419028c4bae49209b872b97ca685dd31be885"
