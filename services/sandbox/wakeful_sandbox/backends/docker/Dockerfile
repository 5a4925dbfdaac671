# The default sandbox image, for amd64 and arm64. Wakeful adds the user and the saved folders itself.
ARG BASE=debian:bookworm-slim
FROM $BASE

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash build-essential ca-certificates chromium curl file fonts-dejavu-core fonts-liberation git jq less \
        nodejs npm pkg-config procps python-is-python3 python3 python3-dev python3-pip python3-venv \
        ripgrep sqlite3 unzip xz-utils zip \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir --break-system-packages --root-user-action=ignore \
        beautifulsoup4 matplotlib numpy openpyxl pandas pillow pyarrow pytest pyyaml requests scikit-learn scipy uv

# Chromium's own sandbox needs privileges that a box does not have. The box is its sandbox.
RUN echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"' > /etc/chromium.d/wakeful
