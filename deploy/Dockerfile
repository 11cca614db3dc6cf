# From the repository's root: docker build -f deploy/Dockerfile -t slatepace .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/slatepace UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra transformers --no-install-project
COPY . .
RUN uv sync --locked --no-dev --extra transformers --no-editable

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home slatepace && install -d -o slatepace /data /models
COPY --from=build /opt/slatepace /opt/slatepace
ENV PATH=/opt/slatepace/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/compiled \
    OMP_NUM_THREADS=1 \
    SLATEPACE_DATA_DIR=/data
# For this machine's kind of processor. On another, a worker compiles into /tmp before it is ready.
RUN slatepace compile && chmod -R a+rX /opt/compiled
USER 10001
ENV HOME=/data
WORKDIR /data
EXPOSE 8080 9464
ENTRYPOINT ["slatepace"]
CMD ["worker", "--listen", "0.0.0.0:9464"]
