# 77 intents of a bank's customers, as the tasks banking77-1 to banking77-7. Casanueva et al. (2020).
benchmark: banking77
batches: 7
blob_ids:
  train: "98e2543cf482d0dca7bfb175ebe35d98efad95be"
  test: "799687a8367359432985b8b13d85a2baf73f92dd"
