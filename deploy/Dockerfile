# admit-exporter, and the admit command beside it. docs/lab/deployment.md says how to run it.
#
#   docker build -f deploy/Dockerfile -t admit .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY admit admit
COPY exporter exporter
RUN python -m venv /opt/admit && /opt/admit/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/admit /opt/admit
# `utility` has the NVIDIA runtime mount the driver's NVML, and no CUDA.
ENV PATH=/opt/admit/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=utility
USER 65534:65534
EXPOSE 19400
ENTRYPOINT ["admit-exporter"]
CMD ["--listen", "0.0.0.0:19400"]
