# What changes in environment.yml for a wheel or an archive that runs on glibc 2.28 and later.
name: tutti
channels: [conda-forge, nodefaults]
dependencies:
  - openmpi 4.1.* h*  # Its launcher needs no further runtime. Other builds are empty placeholders.
  - patchelf
  - sysroot_linux-64 2.28.*
