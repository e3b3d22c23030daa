# From the top of the repository: docker build --file deploy/Dockerfile --tag belief-tracker .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/tracker \
 && /opt/tracker/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster]' \
 && chmod -R a+rX /opt/tracker

FROM base
# A new volume takes the owner of the folder that it covers.
RUN groupadd --gid 10001 tracker \
 && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin tracker \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/tracker /var/cache/tracker
COPY --from=build /opt/tracker /opt/tracker
# Numba would otherwise keep compiled kernels beside the code, which this user cannot write to.
ENV PATH=/opt/tracker/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/tracker \
    TRACKER_STATE=/var/lib/tracker
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["tracker"]
CMD ["--help"]
