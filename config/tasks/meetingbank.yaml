# The summary of a council meeting. Hu et al. (2023).
benchmark: trace
folder: MeetingBank
metric: trace_rouge_l
text_after: "\nMeeting transcripts:\n"
suffix: "\nSummary:"
blob_ids:
  train: "b68e10da75948963d8c4a415026ba461f8383722"
  test: "deab8ea9f357efe7674a67edeeb04fbbf791587f"
