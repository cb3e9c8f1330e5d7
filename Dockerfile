ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# The dependencies first, so that a change to the code reuses this layer.
RUN python3 -m venv /opt/hedgerow \
    && python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/hedgerow/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
COPY README.md ./
COPY migrations migrations
COPY app app
RUN /opt/hedgerow/bin/pip install --no-cache-dir --no-deps .
# The image may run on any processor of its architecture, so its kernels use only what all of them have.
ARG KERNELS=default
RUN NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR="$(/opt/hedgerow/bin/python -c 'from hedgerow.learning.engine import PREBUILT; print(PREBUILT)')" \
    /opt/hedgerow/bin/python -c "from hedgerow.tasks.setup import prebuild; prebuild(everything='$KERNELS' == 'all')"

FROM ${BASE}
# Any user id may add to /data, but not replace what another has put there. The server's files are for their owner
# alone, and it loads no kernel that another user could have written.
# Python's images leave out the standard library's bytecode, which a read-only root could never add.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data hedgerow \
    && install --directory --owner hedgerow --group hedgerow --mode 1777 /data \
    && python3 -m compileall -q -x '/(test|tests|site-packages)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"
COPY --from=build /opt/hedgerow /opt/hedgerow
ENV PATH=/opt/hedgerow/bin:$PATH \
    HEDGEROW_HOST=0.0.0.0 \
    HOME=/data \
    HEDGEROW_DATA_DIR=/data \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/data/kernels
USER 10001:10001
# Where /tmp is read-only, Python keeps temporary files in the working folder.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-P", "-m", "hedgerow.healthcheck"]
ENTRYPOINT ["hedgerow"]
CMD ["serve"]
