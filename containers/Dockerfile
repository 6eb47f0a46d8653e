# tutti for CPUs. No container engine has built this file yet. From the repository's root:
#
#   docker build -f containers/Dockerfile -t tutti .

FROM debian:12 AS build
COPY . /source
RUN /source/scripts/build && mkdir /packages && /source/scripts/deb /packages

FROM debian:12-slim
COPY --from=build /packages /packages
RUN apt-get update && apt-get install --yes /packages/*.deb && rm -r /packages /var/lib/apt/lists
RUN useradd --create-home tutti
USER tutti
WORKDIR /home/tutti
CMD ["tutti", "--help"]
