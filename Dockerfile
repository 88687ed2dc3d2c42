# For linux/amd64 and linux/arm64. Kernels are compiled as a model loads, for the CPU that is there.
FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
# --build-arg EXTRAS=torch adds the torch engine.
ARG EXTRAS=""
RUN python -m venv /opt/tokenmill \
    && /opt/tokenmill/bin/pip install --no-cache-dir --only-binary :all: ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home tokenmill \
    && install -d -o tokenmill -g tokenmill /data
COPY --from=build /opt/tokenmill /opt/tokenmill
ENV PATH=/opt/tokenmill/bin:$PATH \
    HF_HOME=/data/huggingface \
    TOKENMILL_CACHE_DIR=/data/converted \
    TOKENMILL_DATA_DIR=/data/stored \
    TOKENMILL_HOST=0.0.0.0 \
    TOKENMILL_PORT=8000
USER 10001
# A config.yaml mounted here is found.
WORKDIR /home/tokenmill
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --start-period=15s \
    CMD python -c "import httpx; httpx.get('http://127.0.0.1:$TOKENMILL_PORT/health', trust_env=False).raise_for_status()"
ENTRYPOINT ["tokenmill", "serve"]
