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

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data hedgerow \
    && install --directory --owner hedgerow --group hedgerow /data
COPY --from=build /opt/hedgerow /opt/hedgerow
# Kernels are compiled for the processor at hand, so their cache lives on the volume and not in the image.
ENV PATH=/opt/hedgerow/bin:$PATH \
    HEDGEROW_HOST=0.0.0.0 \
    HEDGEROW_PORT=8000 \
    HEDGEROW_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/kernels
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['HEDGEROW_PORT'])); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["hedgerow"]
CMD ["serve"]
