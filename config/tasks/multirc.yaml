# Whether an answer to a question on a paragraph is right. Khashabi et al. (2018).
folder: MultiRC/MultiRC
fields:
  - {name: paragraph, before: "paragraph: ", after: "\n"}
  - {name: question, before: "question: ", after: "\n"}
  - {name: answer, before: "candidate answer: "}
held_out_by: paragraph
blob_ids:
  train: "66e2907b9315e71a77aa5d21540424afcff5abf3"
  test: "a98113c3bfffaff29ca87ea4d7e8bf09e5ec2fc3"
  labels: "464cc7f4820eb5def8282fef5ad3ed74e54b0e21"
