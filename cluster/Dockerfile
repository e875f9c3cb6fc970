# The image of every node. From the project's root:
#   docker build -f cluster/Dockerfile -t rayprep .
FROM rayproject/ray:2.61.0-py312

COPY --chown=ray pyproject.toml README.md /tmp/source/
COPY --chown=ray rayprep /tmp/source/rayprep
RUN pip install --no-cache-dir "/tmp/source[cluster]"

WORKDIR /home/ray
COPY --chown=ray jobs jobs
