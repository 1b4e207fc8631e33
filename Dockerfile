FROM python:3.14-slim AS dependencies
COPY requirements.lock /
# What is deleted is never imported: the Kubernetes client's asyncio twin, and NumPy's tests.
RUN python -m venv --without-pip /opt/regang \
    && pip --python /opt/regang/bin/python install --no-cache-dir --no-compile \
        --only-binary :all: --require-hashes --requirement /requirements.lock \
    && cd /opt/regang/lib/python3.*/site-packages \
    && rm -r kubernetes/aio \
    && find numpy -name tests -prune -exec rm -r {} +

FROM dependencies AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python:3.14-slim
COPY --from=dependencies /opt/regang /opt/regang
# Placement is too small a job for BLAS threads, which would only take memory.
ENV PATH=/opt/regang/bin:$PATH OPENBLAS_NUM_THREADS=1
COPY --from=wheel /wheel /wheel
# With no index, pip fails if the lock file lacks a dependency. The pods' file systems are read-only,
# so the imports leave bytecode here: for what is used, the standard library too, and for no more.
RUN PYTHONDONTWRITEBYTECODE=1 \
        pip --python /opt/regang/bin/python install --no-cache-dir --no-index /wheel/*.whl \
    && python -c 'import regang_controller.manager, regang_plugin.main, regang.cli.uninstall, uvloop'
# Argo's agent pod runs as this user, and lets only it read the plugin's token.
USER 8737
CMD ["regang-controller"]
