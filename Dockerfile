FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/regang && /opt/regang/bin/pip install --no-cache-dir /source

FROM python:3.14-slim
COPY --from=build /opt/regang /opt/regang
# Placement is too small a job for BLAS threads, which would only take memory.
ENV PATH=/opt/regang/bin:$PATH OPENBLAS_NUM_THREADS=1
# Argo's agent pod runs as this user, and lets only it read the plugin's token.
USER 8737
CMD ["regang-controller"]
