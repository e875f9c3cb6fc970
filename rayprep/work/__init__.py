"""Running a job to its end, and resuming it after a crash. Only the `ray` folder imports Ray.

    inputs.py      ->  a Job            ->  driver.py            ->  a Runner
    finds shards       of a command         skips what is done       runs the tasks,
    and checks them    plans the tasks      (resume.py)              on threads or on Ray

A *job* fills one output folder, in *phases*. A phase is a list of *tasks*, each of which writes one shard
or one intermediate result, and then a *receipt*. A *worker* does a task, and a *runner* decides where.
"""
