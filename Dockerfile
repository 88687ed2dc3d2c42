# For linux/amd64 and linux/arm64. Kernels are compiled as a model loads, for the CPU that is there.
ARG BASE=python:3.13-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
# --build-arg EXTRAS=speech,torch adds Piper and the torch engine.
ARG EXTRAS=""
# Behind a mirror or a proxy: --build-arg PIP_INDEX_URL=URL --secret id=certificates,src=FILE
ARG PIP_INDEX_URL
RUN --mount=type=secret,id=certificates \
    if [ -s /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && python -m venv /opt/tokenmill \
    && /opt/tokenmill/bin/pip install --no-cache-dir --only-binary :all: ".${EXTRAS:+[$EXTRAS]}"

FROM $BASE
# Debian closes a home to others, but whoever runs with --user starts in this one too.
RUN useradd --uid 10001 tokenmill \
    && install -d -m 755 -o tokenmill -g tokenmill /data /home/tokenmill
COPY --from=build /opt/tokenmill /opt/tokenmill
ENV PATH=/opt/tokenmill/bin:$PATH \
    HF_HOME=/data/huggingface \
    TOKENMILL_CACHE_DIR=/data/converted \
    TOKENMILL_DATA_DIR=/data/stored \
    TOKENMILL_HOST=0.0.0.0
USER 10001
# A config.yaml mounted here is found.
WORKDIR /home/tokenmill
VOLUME /data
EXPOSE 8000
# A flag or a file may set the port, so this looks for it. Only our own sockets show a pid.
HEALTHCHECK --interval=15s --start-period=60s CMD ["python", "-c", "import httpx, psutil; \
[(ip, port), *_] = [c.laddr for c in psutil.net_connections() if c.pid and c.status == 'LISTEN']; \
httpx.get(httpx.URL('http:///health', host=ip, port=port), trust_env=False).raise_for_status()"]
ENTRYPOINT ["tokenmill", "serve"]
