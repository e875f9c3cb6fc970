"""Running a job to its end, and resuming it after a crash. Nothing here imports Ray.

    inputs.py      ->  a Job                ->  driver.py           ->  a Runner
    finds shards       tokenizing.py,           skips what is done      runs the tasks, on threads or on Ray
                       cleaning.py,             (resume.py)
                       blending/ or
                       exporting.py

A *job* fills one output folder, in *phases*. A phase is a list of *tasks*, each of which writes one shard
or one intermediate result, and then a *receipt*. A *worker* does a task, and a *runner* decides where.
"""
