"""Planning and resuming a job, and the workers that turn a task into a receipt. No Ray here."""
