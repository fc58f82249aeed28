"""Work on whole data sets, against a running endpoint: classify, evaluate, preview."""
