# The sentiment of a film review. Maas et al. (2011).
folder: SC/IMDB
fields:
  - {name: text}
blob_ids:
  train: "f946665585c86c2b7a13f3277557b3aa33d9185e"
  test: "65ff1c75c533bb018aa405610e4dfc361d4635ca"
  labels: "b6a488522912d3f3003d3f490561d6d2528273a5"
