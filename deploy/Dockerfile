# From the root of the checkout:  docker build -f deploy/Dockerfile -t sketchcf:0.1.0 .
FROM python:3.14-slim-trixie AS build
# "[registry]" adds the Avro, Protobuf and JSON Schema decoders.
ARG EXTRAS=""
COPY . /src
RUN python -m venv --without-pip /opt/sketchcf \
    && pip --python /opt/sketchcf/bin/python install --no-cache-dir "/src${EXTRAS}" \
    && cp /src/deploy/image/entrypoint.sh /src/deploy/image/precompile.py /opt/sketchcf/
# Older Numba releases know a source file by its time, which a layer keeps only to the second.
RUN find /opt/sketchcf/lib/*/site-packages/sketchcf /opt/sketchcf/lib/*/site-packages/stream \
        -name '*.py' -exec touch -d @1700000000 {} + -exec python -m compileall -q -f {} +
ENV PATH=/opt/sketchcf/bin:$PATH
RUN /opt/sketchcf/entrypoint.sh precompile

FROM python:3.14-slim-trixie
COPY --from=build /opt/sketchcf /opt/sketchcf
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/sketchcf
ENV PATH=/opt/sketchcf/bin:$PATH
USER 10001:10001
EXPOSE 8080 9464
ENTRYPOINT ["/opt/sketchcf/entrypoint.sh"]
CMD ["--help"]
