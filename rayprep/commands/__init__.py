"""The public functions that run jobs. Each checks its options, joins the layers below, and summarizes."""
